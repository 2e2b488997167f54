"""Compiles configs for H100s on a machine that has none, and counts what would run.

XLA's real GPU compiler runs, down to machine code, but without timing any choice. So this shows compiler errors,
kernels, collectives and memory. It cannot show time.

Run: pip install 'jax[cuda13]' && python scripts/compile_for_gpu.py --configs 'cgn_nyu:proposed2'
"""

import argparse
import collections
import contextlib
import fnmatch
import importlib.util
import itertools
import math
import os
import re
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies

from depth_jax import build_model, load_config, runtime
from depth_jax.camera import Framing
from depth_jax.configs import packaged_configs, variants
from depth_jax.inference.predictor import run_network
from depth_jax.models import family_of, variable_shapes
from depth_jax.models.building import blank_inputs, inference_variables, input_names
from depth_jax.training.feed import jit_step
from depth_jax.training.task import Task
from depth_ops import gpu

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 core_count: 132 fpus_per_core: 128
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352000000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98 device_memory_size: 84825604096
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } runtime_version { major: 13 }
device_description_str: "H100"
"""
KERNELS = "fusion", "copy", "custom-call", "reduce", "transpose"
COLLECTIVES = "all-reduce", "all-gather", "all-to-all", "collective-permute"


@contextlib.contextmanager
def pretending(cards: int) -> Iterator[None]:
    """The product then chooses as it would on them, but for cuDNN's attention, which needs a real card."""
    jax.devices()  # Loads the plugin.
    devices = topologies.get_topology_desc(platform="cuda", target_config=H100, topology=f"1x1x{cards}").devices
    shardings, options = runtime.shardings(devices), runtime.COMMAND_BUFFERS | {"xla_gpu_autotune_level": 0}
    with (
        mock.patch.multiple(runtime, COMMAND_BUFFERS=options, shardings=lambda: shardings, is_cuda=lambda: True),
        mock.patch.multiple(runtime, best_dtype=lambda: jnp.bfloat16),
        mock.patch.multiple(gpu, can_fuse=lambda: True, is_ampere_or_later=lambda: False),
        mock.patch("jax.default_backend", lambda: "gpu"),
        mock.patch("jaxlib.gpu_triton.get_compute_capability", lambda _: 90, create=True),
    ):
        yield


def lower(name: str, job: str, cards: int, kernels: Any) -> Any:
    config = load_config(name, {"train.kernels": kernels, "distill.teacher": "", "augment.blend": 0.0})
    model, size = build_model(config, path=kernels), config.data.size
    batch = -(-config.train.batch_size // (unit := cards * config.train.accumulate)) * unit
    if job == "infer":
        variables = inference_variables(
            config, jax.tree.map(lambda x: np.ones(x.shape, x.dtype), variable_shapes(config))
        )
        network = runtime.jit(
            lambda *given: run_network(model, input_names(config), *given), in_shardings=runtime.shardings()
        )
        inputs = blank_inputs(input_names(config), size)
        inputs = {name: jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype) for name, x in inputs.items()}
        return network.lower(variables, inputs)
    task, stored = (
        Task(config, model, Framing(size, 200.0, 200.0, 0.8, calibrated=True), 10.0),
        (size[0] * 3 // 2, size[1] * 2),
    )
    record = {"image": ((*stored, 3), "u1"), "depth": (stored, "u2"), "depth_unit": ((), "f4"), "focal": ((2,), "f4")}
    record |= dict.fromkeys(task.objective.maps if task.objective else {"sky"} & {*config.model.maps}, (stored, "u1"))
    records = {key: jax.ShapeDtypeStruct((batch, *shape), np.dtype(kind)) for key, (shape, kind) in record.items()}
    return jit_step(task, size).lower(jax.eval_shape(task.initial_state, jax.random.key(0), {}), records, None)


def describe(compiled: Any) -> str:
    """A kernel is taken to move all of its operands and its result once, but not its scratch. Loops are left out."""
    entry, sizes, counts, moved = (
        compiled.as_text().partition("\nENTRY")[2],
        dict[str, int](),
        collections.Counter[str](),
        0,
    )
    for name, result, kind, operands in re.findall(r"(%[\w.-]+) = (.+?) ([a-z-]+?)(?:-start)?\((.*?)\)", entry):
        arrays = re.findall(r"(\d*)\[([\d,]*)\]", re.sub(r", [su]8\[\d*\]", "", result))
        sizes[name] = sum(int(bits or 8) // 8 * math.prod(map(int, filter(None, x.split(",")))) for bits, x in arrays)
        counts[kind] += 1
        moved += sum(sizes[x] for x in (name, *re.findall(r"%[\w.-]+", operands))) if kind in KERNELS else 0
    parts = [f"{sum(counts[x] for x in KERNELS)} kernels", *(f"{counts[x]} {x}" for x in COLLECTIVES if counts[x])]
    workspace = compiled.memory_analysis().temp_size_in_bytes
    return ", ".join([*parts, f"{moved / 1e9:.1f} GB moved", f"{workspace / 1e9:.2f} GB of workspace"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configs", default="*", metavar="PATTERN")
    parser.add_argument("--jobs", nargs="+", choices=("train", "infer"), default=("train", "infer"))
    parser.add_argument("--cards", nargs="+", type=int, default=(1, 8))
    args = parser.parse_args()
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    names = [variant for name in packaged_configs() if name != "finetune" for variant in variants(name)]
    paths = ["auto", "fused"] if importlib.util.find_spec("jax_triton") else ["auto"]
    failures = 0
    for name, job, cards, kernels in itertools.product(
        fnmatch.filter(names, args.configs), args.jobs, args.cards, paths
    ):
        if job == "infer" and family_of(load_config(name)).objective:
            continue
        try:
            with pretending(cards):
                result = describe(lower(name, job, cards, kernels).compile())
        except Exception as error:  # The rest are still worth trying.
            result, failures = f"FAILED: {error}", failures + 1
        print(f"{name}, {job} on {cards}, {kernels}: {result}", flush=True)
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
