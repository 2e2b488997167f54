"""The arithmetic of BatchNorm."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops.batches import batch_mean
from depth_ops.layers import upcast

EPSILON = 1e-5


class Moments(NamedTuple):
    """The mean and the biased variance of each channel."""

    mean: Float[Array, " c"]
    var: Float[Array, " c"]


def moments(x: Float[Array, "b *space c"]) -> Moments:
    """Batch statistics. Both sums come from one pass over `x`."""
    x, axes = upcast(x), range(x.ndim - 1)
    return from_means(x.mean(axes), jnp.square(x).mean(axes))


def from_means(mean: Array, square: Array) -> Moments:
    """From this device's means of x and of x**2."""
    mean, square = batch_mean((mean, square))
    return Moments(mean, jnp.maximum(square - jnp.square(mean), 0.0))


def as_affine(stats: Moments, scale: Array, bias: Array) -> tuple[Array, Array]:
    """BatchNorm with the given statistics, as a gain and a shift."""
    gain = scale * jax.lax.rsqrt(stats.var + EPSILON)
    return gain, bias - stats.mean * gain


def normalize(x: Float[Array, "*b c"], stats: Moments, scale: Array, bias: Array) -> Float[Array, "*b c"]:
    gain, shift = as_affine(stats, scale, bias)
    return (x * gain + shift).astype(x.dtype)


def is_expansion(shape: tuple[int, ...], kernel: Float[Array, "k k i o"], stride: int) -> bool:
    """Whether `expansion_moments` is cheaper than `moments` for an input of `shape`."""
    size, _, inputs, outputs = kernel.shape
    return size == stride == 1 and outputs >= 4 * inputs and math.prod(shape[:3]) >= 16 * inputs


def expansion_moments(x: Array, w: Float[Array, "i o"]) -> tuple[Array, Moments]:
    """`x` less its mean, and the statistics of x @ w, taken from the narrow x."""
    mean = batch_mean(upcast(x).mean((0, 1, 2)))
    centred = (x - mean).astype(x.dtype)
    covariance = batch_mean(_covariance(centred.reshape(-1, len(w))))
    var = jnp.maximum(jnp.sum(w * jnp.matmul(covariance, w, precision="highest"), axis=0), 0.0)
    return centred, Moments(jnp.sum(mean[:, None] * w, axis=0), var)


@jax.custom_vjp
def _covariance(rows: Float[Array, "n c"]) -> Float[Array, "c c"]:
    return jnp.matmul(rows.T, rows, preferred_element_type=upcast(rows[:0]).dtype) / len(rows)


# One product in the rows' own precision, where autodiff would take two in float32.
_covariance.defvjp(
    lambda rows: (_covariance(rows), rows),
    lambda rows, cotangent: (rows @ ((cotangent + cotangent.T) / len(rows)).astype(rows.dtype),),
)
