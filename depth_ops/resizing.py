"""Resizing, with half-pixel centres. `jax.image.resize` would multiply by two matrices of mostly zeros."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


def upsample(x: Float[Array, "b h w c"], factor: int = 2) -> Float[Array, "b factor*h factor*w c"]:
    """Nearest-neighbour."""
    batch, height, width, channels = x.shape
    x = jnp.broadcast_to(x[:, :, None, :, None], (batch, height, factor, width, factor, channels))
    return x.reshape(batch, height * factor, width * factor, channels)


def resize(x: Float[Array, "b h w c"], size: tuple[int, ...]) -> Float[Array, "b height width c"]:
    """Bilinear, and antialiased if it shrinks."""
    for axis, side in ((2, size[1]), (1, size[0])):
        sources, weights = triangle_taps(x.shape[axis], side)
        weights = weights.reshape(*weights.shape, *[1] * (3 - axis)).astype(x.dtype)
        terms = [jnp.take(x, i, axis, mode="clip") * w for i, w in zip(sources, weights, strict=True) if w.any()]
        x = functools.reduce(jnp.add, terms)
    return x


def triangle_taps(old: int, new: int) -> tuple[Int[np.ndarray, "taps new"], Float[np.ndarray, "taps new"]]:
    """For each tap of the bilinear filter, every output pixel's source and weight."""
    scale = old / new
    reach, centres = max(scale, 1.0), (np.arange(new) + 0.5) * scale
    sources = np.maximum((centres - reach + 0.5).astype(int), 0) + np.arange(2 * math.ceil(reach) + 1)[:, None]
    weights = np.maximum(1 - np.abs(sources + 0.5 - centres) / reach, 0) * (sources < old)
    return np.minimum(sources, old - 1), weights / weights.sum(0)


def enlarge(x: Float[Array, "b h w c"], factor: int) -> Float[Array, "b factor*h factor*w c"]:
    """`resize` by a whole factor, whose gradient is several times faster."""
    offsets = (np.arange(factor) + 0.5) / factor - 0.5
    for axis in (2, 1):
        side = x.shape[axis]
        before, after = (jnp.take(x, np.clip(np.arange(side) + step, 0, side - 1), axis) for step in (-1, 1))
        phases = [x + abs(t) * ((after if t > 0 else before) - x) for t in offsets.tolist()]
        x = jnp.stack(phases, axis + 1).reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
    return x
