"""Enlargement by a whole factor."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def upsample(x: Float[Array, "b h w c"], factor: int = 2) -> Float[Array, "b factor*h factor*w c"]:
    """Nearest-neighbour."""
    batch, height, width, channels = x.shape
    x = jnp.broadcast_to(x[:, :, None, :, None], (batch, height, factor, width, factor, channels))
    return x.reshape(batch, height * factor, width * factor, channels)


def enlarge(x: Float[Array, "b h w c"], factor: int) -> Float[Array, "b factor*h factor*w c"]:
    """Bilinear, with half-pixel centres. `jax.image.resize` would multiply by two matrices of mostly zeros."""
    offsets = (np.arange(factor) + 0.5) / factor - 0.5
    for axis in (2, 1):
        side = x.shape[axis]
        before, after = (jnp.take(x, np.clip(np.arange(side) + step, 0, side - 1), axis) for step in (-1, 1))
        phases = [x + abs(t) * ((after if t > 0 else before) - x) for t in offsets.tolist()]
        x = jnp.stack(phases, axis + 1).reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
    return x
