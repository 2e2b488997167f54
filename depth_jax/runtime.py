"""What is fastest on the machine at hand."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.compilation_cache import compilation_cache

from depth_jax.allocator import keep_small_blocks
from depth_ops.cpu import ffi
from depth_ops.gpu import is_ampere_or_later, is_cuda

keep_small_blocks()

CACHE_BYTES = 2 << 30  # Past this, the compiled code that was used longest ago is deleted.
# Replays a whole computation as one CUDA graph. Launching kernels singly dominates at small batches.
COMMAND_BUFFERS = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL",
    "xla_gpu_graph_min_graph_size": 1,
}
# Tuning a generated kernel for each of a train step's matrix products takes minutes, so it leaves them to cuBLAS.
LIBRARY_PRODUCTS = {"xla_gpu_enable_triton_gemm": False}
# Waking threads for each of XLA's passes between the CPU kernels costs a small network more than it saves.
SERIAL_PASSES = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def best_dtype() -> jax.typing.DTypeLike:
    """bfloat16 where the hardware has it, otherwise float32."""
    return jnp.bfloat16 if jax.default_backend() == "tpu" or is_ampere_or_later() else jnp.float32


def jit(function: Callable[..., Any], *, training: bool = False, small: bool = False, **options: Any) -> Any:
    """`jax.jit`, with command buffers on NVIDIA GPUs and compiled code kept between runs.

    `small` is for the inference of a network that takes milliseconds on a CPU.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:  # A directory that the user chose stays.
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        compilation_cache.set_cache_dir(str(cache / "depth-jax" / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        compilation_cache.reset_cache()
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if is_cuda():
        return jax.jit(function, compiler_options=COMMAND_BUFFERS | (LIBRARY_PRODUCTS if training else {}), **options)
    is_serial = small and jax.default_backend() == "cpu" and ffi.is_known()
    return jax.jit(function, compiler_options=SERIAL_PASSES if is_serial else None, **options)
