"""A batch that `pmap` or `shard_map` has spread over devices."""

from typing import Any

import jax
import jax.numpy as jnp

BATCH_AXIS = "batch"  # Under an axis of this name, batch statistics and losses span it.


def replicas() -> int:
    """The size of `BATCH_AXIS`, or 1 where there is none."""
    try:
        return jax.lax.axis_size(BATCH_AXIS)
    except NameError:
        return 1


def like(kernel: jax.Array, x: jax.Array, *, keep_dtype: bool = False) -> jax.Array:
    """`kernel` in the dtype of `x`. Under `shard_map` it also varies as `x` does, as a custom gradient requires."""
    return (kernel if keep_dtype else kernel.astype(x.dtype)) + jnp.zeros_like(x, shape=())


def batch_mean(x: Any) -> Any:
    """The mean over `BATCH_AXIS`, if there is one."""
    return jax.lax.pmean(x, BATCH_AXIS) if replicas() > 1 else x
