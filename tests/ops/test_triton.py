"""The Triton kernels with no GPU: their numbers under Triton's interpreter, and their compilation for two GPUs.

Triton decides at import whether it interprets, so each half runs this file in a process of its own.
"""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="Triton has wheels for Linux only")
@pytest.mark.parametrize("interpret", ["1", "0"], ids=["interpreted", "compiled"])
def test_kernels(interpret, tmp_path):
    env = os.environ | {"TRITON_INTERPRET": interpret, "TRITON_CACHE_DIR": str(tmp_path), "JAX_NUM_CPU_DEVICES": "2"}
    env["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
    result = subprocess.run([sys.executable, __file__], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def interpreted():
    import threading

    import chex
    import torch

    from depth_jax.parity import fused

    lock, launched = threading.Lock(), set()

    def launch(kernel, *arrays, out, grid, **constants):
        def run(*arrays):
            results = jax.tree.map(lambda x: torch.full(x.shape, torch.nan), out)  # So that a gap shows.
            with lock:
                kernel[grid](*(torch.tensor(np.asarray(x)) for x in arrays), *jax.tree.leaves(results), **constants)
            return jax.tree.map(np.asarray, results)

        launched.add(kernel)
        return jax.pure_callback(run, out, *arrays)

    common.launch, common.PROGRAMS = launch, 2  # So that a program takes several images.
    for name, case in fused.cases("fused").items():
        assert [check for check in case() if check.fault] == [], name
    assert len(launched) == 5

    # Two devices, as the train step shards them, against one device on the plain path.
    from cgn_jax.blocks import InvertedResidual
    from depth_jax.training.feed import per_device
    from depth_ops import batch_mean

    def gradients(path, params, x, _):
        def loss(params):
            y, stats = InvertedResidual(16, 4, 3, kernels=path).apply(params, x, train=True, mutable="batch_stats")
            return batch_mean(jnp.mean(jnp.sin(y) * x)), stats

        return batch_mean(jax.grad(loss, has_aux=True)(params))

    x = np.random.default_rng(0).standard_normal((2, 4, 6, 4), np.float32)
    params = jax.jit(functools.partial(InvertedResidual(16, 4, 3).init, train=False))(jax.random.key(0, impl="rbg"), x)
    found = jax.jit(per_device(functools.partial(gradients, "fused")))(params, x, None)
    chex.assert_trees_all_close(found, jax.jit(functools.partial(gradients, "plain"))(params, x, None), atol=1e-5)


def compiled():
    """Traces Proposed2's train step and batched inference, and compiles one launch of each kind that they make."""
    import triton
    from triton.backends.compiler import GPUTarget

    from cgn_jax import CGN, CSR, CocktailDecoder, encoders, fold
    from depth_ops.gpu import block

    launches = {}

    def launch(kernel, *arrays, out, grid, **constants):
        kind = (kernel,) if "N" in constants else (kernel, constants.get("K"), constants["S"], arrays[0].dtype)
        launches[repr(constants) if os.environ.get("DEPTH_JAX_TEST_ALL") else 0, kind] = (
            kernel,
            [*arrays, *jax.tree.leaves(out)],
            constants,
        )
        return jax.tree.map(jnp.zeros_like, out)

    common.launch = launch
    decoder = CocktailDecoder(CSR(kernels="fused"), kernels="fused")
    model, images = CGN(encoders.MobileNetV2(dtype=jnp.bfloat16, kernels="fused"), decoder), jnp.zeros((3, 224, 224, 3))
    variables = jax.eval_shape(functools.partial(model.init, train=False), jax.random.key(0), images)
    jax.eval_shape(jax.grad(lambda v: model.apply(v, images, train=True, mutable="batch_stats")[0].sum()), variables)
    jax.jit(lambda v: model.apply(fold(v), images, train=False)).lower(variables)
    assert len({kernel for kernel, *_ in launches.values()}) == 5
    widest = [jnp.zeros(shape) for shape in ((1, 1, 32, 192), 192, (3, 3, 1, 192), 192, (1, 1, 192, 64), 64)]
    block.inverted_residual(jnp.zeros((2, 28, 28, 32)), widest, 2)  # In float32.
    for kernel, arrays, constants in launches.values():
        options = {name: constants.pop(name) for name in ("num_warps", "num_stages")}
        types = ["*bf16" if x.dtype == jnp.bfloat16 else "*fp32" for x in arrays] + ["constexpr"] * len(constants)
        source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), constants)
        for capability in (80, 90):
            binary = triton.compile(source, GPUTarget("cuda", capability, 32), options)
            assert binary.asm["cubin"] and binary.metadata.shared <= 99 * 1024  # What sm_86 and sm_89 have.


if __name__ == "__main__":
    from depth_ops.gpu import common

    interpreted() if os.environ["TRITON_INTERPRET"] == "1" else compiled()
