"""What is fastest on the machine at hand."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from depth_ops import BATCH_AXIS
from depth_ops.cpu import ffi
from depth_ops.gpu import is_ampere_or_later, is_cuda

# Replays a whole computation as one CUDA graph. Launching kernels singly dominates at small batches.
COMMAND_BUFFERS = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL",
    "xla_gpu_graph_min_graph_size": 1,
}
# Tuning a generated kernel for each of a train step's matrix products takes minutes, so it leaves them to cuBLAS.
LIBRARY_PRODUCTS = {"xla_gpu_enable_triton_gemm": False}
# Hosts that share out the tuning would wait forever for one that found the result in its cache.
OWN_TUNING = {"xla_gpu_shard_autotuning": False}
# Waking threads for each of XLA's passes between the CPU kernels costs a small network more than it saves.
SERIAL_PASSES = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def best_dtype() -> jax.typing.DTypeLike:
    """bfloat16 where the hardware has it, otherwise float32."""
    return jnp.bfloat16 if jax.default_backend() == "tpu" or is_ampere_or_later() else jnp.float32


def best_product_dtype() -> jax.typing.DTypeLike:
    """Some CPUs have bfloat16 for matrix products alone, where it doubles their speed."""
    from depth_ops.cpu import target  # It imports Numba.

    return jnp.bfloat16 if jax.default_backend() == "cpu" and target.HAS_BFLOAT16 else best_dtype()


def shardings(devices: Sequence[Any] | None = None) -> tuple[NamedSharding, NamedSharding]:
    """Data parallelism, by default over every device: one sharding that replicates, and one that splits a batch."""
    # `jax.make_mesh` would refuse GPUs on several hosts.
    mesh = Mesh(np.array(devices or jax.devices()), (BATCH_AXIS,), axis_types=(AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec(BATCH_AXIS))


def jit(function: Callable[..., Any], *, training: bool = False, small: bool = False, **options: Any) -> Any:
    """`jax.jit`, with command buffers on NVIDIA GPUs.

    `small` is for the inference of a network that takes milliseconds on a CPU.
    """
    if is_cuda():
        chosen = (
            COMMAND_BUFFERS | (LIBRARY_PRODUCTS if training else {}) | (OWN_TUNING if jax.process_count() > 1 else {})
        )
        return jax.jit(function, compiler_options=chosen, **options)
    is_serial = small and jax.default_backend() == "cpu" and ffi.is_known()
    return jax.jit(function, compiler_options=SERIAL_PASSES if is_serial else None, **options)
