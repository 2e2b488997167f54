"""Kernels run where they can, XLA's forms where they cannot, and JAX's transformations see no difference."""

import concurrent.futures
import functools
import math
import os
import shutil
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import depth_ops
from depth_ops import Layer
from depth_ops.cpu import chains, ffi

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 9, 7, 5), np.float32)
KERNELS = [RNG.standard_normal(shape, np.float32) for shape in ((1, 1, 5, 20), (3, 3, 1, 20), (1, 1, 20, 5))]


def block(x, weights=KERNELS, kernels="auto"):
    layers = [Layer(k, k[0, 0, 0], activation=jax.nn.relu6) for k in weights]
    return depth_ops.chain(x, layers, residual=x, kernels=kernels)[0]


plain = functools.partial(block, kernels="plain")
assert_close = functools.partial(chex.assert_trees_all_close, rtol=1e-4, atol=1e-4)


def kernels_in(function, *arguments, platform="cpu"):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text().count('@"depth_ops.cpu')


def in_new_process(code, **env):
    result = subprocess.run([sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result


def test_a_block_is_one_kernel_on_a_cpu_and_none_elsewhere():
    assert [kernels_in(block, X, platform=name) for name in ("cpu", "cuda", "tpu")] == [1, 0, 0]
    assert kernels_in(plain, X) == 0
    assert_close(block(X), plain(X))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.vmap(lambda x: f(x[None])[0]),
        lambda f: lambda x: jax.vmap(f, (None, 1))(x, [jnp.stack([k, -k], 1) for k in KERNELS]),
        lambda f: lambda x: jax.grad(lambda x, k: jnp.sin(f(x, k)).sum(), (0, 1))(x, KERNELS),
        lambda f: jax.vmap(jax.grad(lambda x: jax.checkpoint(f)(x[None]).sum())),
        lambda f: jax.grad(lambda x: jax.vmap(f)(x[:, None]).sum()),
        lambda f: lambda x: jax.lax.scan(lambda x, _: (f(x) / 6, None), x, length=2)[0],
        lambda f: lambda x: f(x[:0]),
    ],
    ids=["vmap", "vmap of weights", "grad", "vmap of grad", "grad of vmap", "scan", "no images"],
)
def test_transformations_agree_with_the_plain_path(transform):
    assert_close(jax.jit(transform(block))(X), jax.jit(transform(plain))(X))


def test_vmap_keeps_the_kernel_and_a_gradient_keeps_those_that_it_does_not_pass_through():
    assert kernels_in(jax.vmap(block), X[:, None]) == 1
    assert kernels_in(jax.grad(lambda k: block(block(X), k).sum()), KERNELS) == 1


def test_without_jit_and_in_float64_xla_runs():
    with jax.disable_jit():
        assert_close(block(X), plain(X))
    with jax.enable_x64():
        np.testing.assert_allclose(block(np.float64(X)), plain(np.float64(X)), atol=1e-12)
        assert_close(block(X), plain(X))


def test_a_layer_that_no_kernel_covers_is_still_computed():
    swish = functools.partial(depth_ops.convolve, kernel=KERNELS[0], activation=jax.nn.swish)
    assert kernels_in(swish, X) == 0
    assert_close(swish(X), jax.nn.swish(X @ KERNELS[0][0, 0]))


@pytest.mark.parametrize(("has_them", "kernels"), [(False, 1), (True, 0)])
def test_bfloat16_products_are_left_to_xla_where_the_processor_has_them(monkeypatch, has_them, kernels):
    monkeypatch.setattr(chains.target, "HAS_BFLOAT16", has_them)
    x, kernel = (jnp.asarray(RNG.standard_normal(s), jnp.bfloat16) for s in ((1, 3 + kernels, 256), (256, 256)))
    linear = functools.partial(depth_ops.linear, bias=np.ones(256, np.float32), activation=jax.nn.relu)
    assert kernels_in(linear, x, kernel) == kernels
    found, exact = linear(x, kernel), np.maximum(np.float32(x) @ np.float32(kernel) + 1, 0)
    assert found.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float32(found), exact, rtol=2**-8, atol=1e-4)


def test_a_nan_passes_through_the_activations():
    x = X.copy()
    x[1, 4, 3, 2] = np.nan
    np.testing.assert_array_equal(np.isnan(block(x)), np.isnan(plain(x)))
    assert np.isnan(block(x)).sum() == 3 * 3 * 5


def test_gelu_and_exp_are_exact_to_rounding_over_their_whole_range():
    x = np.float32([*np.linspace(-12, 12, 4001), -1e30, -200, 200, 1e30])
    found = depth_ops.linear(x[None, :, None], np.ones((1, 1), np.float32), activation=depth_ops.gelu).ravel()
    np.testing.assert_allclose(found, [t * math.erfc(-t / 2**0.5) / 2 for t in x.tolist()], rtol=2e-7, atol=1e-6)
    found = depth_ops.exp_of_sum(7 * x[None, None, None], 0 * x[None, None, None], cap=80).ravel()
    np.testing.assert_allclose(found, np.exp(np.float64(7 * x).clip(max=80)), rtol=1e-5, atol=1e-37)


def test_many_threads_get_the_very_same_result():
    x, run = RNG.standard_normal((1, 60, 80, 5), np.float32), jax.jit(block)
    expected = np.asarray(run(x))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: np.array_equal(run(x), expected), range(400)))


def test_several_devices_agree_with_one():
    in_new_process(
        f"""
import jax, runpy
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
globals().update(runpy.run_path({__file__!r}))
mesh = Mesh(jax.devices(), "batch")
split = jax.device_put(X, NamedSharding(mesh, P("batch")))
mapped = jax.shard_map(block, mesh=mesh, in_specs=P("batch"), out_specs=P("batch"))
last = jax.device_put(X, jax.devices()[3])
for found in (jax.jit(block)(split), jax.jit(mapped)(split), jax.pmap(block)(X[:, None])[:, 0], block(last)):
    assert_close(np.asarray(found), plain(X))
assert (kernels_in(block, split), kernels_in(mapped, split)) == (0, 1)
assert_close(*(np.asarray(jax.jit(jax.grad(lambda x: f(x).sum()))(split)) for f in (mapped, plain)))
""",
        JAX_NUM_CPU_DEVICES="4",
    )


def test_a_users_own_export_runs_without_this_package(tmp_path):
    (tmp_path / "block").write_bytes(jax.export.export(jax.jit(block))(X).serialize())
    np.savez(tmp_path / "arrays", x=X, y=plain(X))
    in_new_process(f"""
import jax, numpy as np, pathlib
arrays = np.load("{tmp_path}/arrays.npz")
block = jax.export.deserialize(bytearray(pathlib.Path("{tmp_path}/block").read_bytes()))
np.testing.assert_allclose(block.call(arrays["x"]), arrays["y"], atol=1e-4)
""")


@pytest.mark.parametrize("change", ["MAJOR = 1", "MINOR = 10**6"])
def test_an_unknown_interface_gets_xlas_forms_and_says_so_once(change):
    result = in_new_process(f"""
import runpy
from depth_ops.cpu import ffi
ffi.{change}
globals().update(runpy.run_path({__file__!r}))
assert kernels_in(block, X) == kernels_in(block, X[:1]) == 0
assert_close(block(X), plain(X))
""")
    assert result.stderr.count("do not know the interface") == 1


def test_a_second_process_reads_the_kernels_from_disk_and_may_leave_while_they_run():
    block(X)
    in_new_process(f"""
import runpy
globals().update(runpy.run_path({__file__!r}))
from depth_ops.cpu import bridge
x = np.ones((8, 400, 400, 5), np.float32)
unfinished = [block(x) for _ in range(4)]
assert bridge.handler("depth_ops.cpu.separable:_band").cache_hits == 1
""")


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_structures_are_those_of_jaxlibs_header(tmp_path):
    claims = [f"XLA_FFI_API_MAJOR == {ffi.MAJOR}", f"XLA_FFI_Error_Code_RESOURCE_EXHAUSTED == {ffi.RESOURCE_EXHAUSTED}"]
    for name, structure in vars(ffi).items():
        if not isinstance(structure, np.dtype):
            continue
        for field, (kind, offset) in structure.fields.items():
            if not field.startswith("_"):
                claims.append(f"offsetof(XLA_FFI_{name}, {field}) == {offset}")
                claims.append(f"sizeof(XLA_FFI_{name}::{field}) == {kind.itemsize}")
        if name.endswith("_Args"):  # XLA refuses a request that is shorter than it expects.
            claims.append(f"XLA_FFI_{name}_STRUCT_SIZE <= {structure.itemsize}")
    assert len(claims) > 80
    (tmp_path / "check.cc").write_text(f'#include "{ffi.HEADER}"\n' + "".join(f"static_assert({c});\n" for c in claims))
    subprocess.run(["c++", "-std=c++17", "-fsyntax-only", tmp_path / "check.cc"], check=True)
