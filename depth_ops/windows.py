"""Sliding windows as shifted slices, an axis at a time."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def shifts(x: Array, axis: int, size: int, stride: int = 1, fill: float = 0.0) -> list[Array]:
    """What each tap of a centred window sees along `axis`."""
    count, before = -(-x.shape[axis] // stride), size // 2
    after = (count + (size - 1) // stride) * stride - x.shape[axis] - before
    padded = jnp.pad(x, [(before, after) if a == axis else (0, 0) for a in range(x.ndim)], constant_values=fill)
    # By phases of the stride, since a strided slice's gradient is slow.
    phases = jnp.unstack(padded.reshape(*x.shape[:axis], -1, stride, *x.shape[axis + 1 :]), axis=axis + 1)
    return [
        jax.lax.slice_in_dim(phases[tap % stride], tap // stride, tap // stride + count, 1, axis) for tap in range(size)
    ]


def max_pool(x: Float[Array, "b *space c"], size: int, stride: int) -> Array:
    """An odd window is centred, and an even one tiles the map. As in PyTorch, a tie's gradient goes to the first."""
    for axis in reversed(range(1, x.ndim - 1)):
        if size % 2:
            taps = shifts(x, axis, size, stride, -jnp.inf)
        else:
            taps = list(jnp.unstack(x.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :]), axis=axis + 1))
        # A sliding window's gradient is slow, and a reduction's is 0 / 0 if XLA recomputes its input.
        x = functools.reduce(lambda a, b: jnp.where(a >= b, a, b), taps)
    return x
