"""The arithmetic of BatchNorm."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops.batches import batch_mean, like
from depth_ops.dispatch import Forms, dispatch, on_cpu
from depth_ops.layers import Kernels, Layer, identity, upcast
from depth_ops.passes import affine, channel_sums, plain_affine
from depth_ops.xla import dense

EPSILON = 1e-5


class Moments(NamedTuple):
    """The mean and the biased variance of each channel."""

    mean: Float[Array, " c"]
    var: Float[Array, " c"]


def is_fused(x: Array, kernels: Kernels) -> bool:
    """Whether BatchNorm takes the fused way. On a CPU it does by default, in the dtype of the kernels."""
    return kernels == "fused" or (kernels == "auto" and jax.default_backend() == "cpu" and x.dtype == jnp.float32)


def moments(x: Float[Array, "b *space c"], *, fused: bool = True) -> Moments:
    """Batch statistics. Both sums come from one pass over `x`."""
    sums = channel_sums(x, x) if fused else [part.sum(range(x.ndim - 1)) for part in (upcast(x), jnp.square(upcast(x)))]
    return from_sums(sums, x.size // x.shape[-1])


def from_sums(sums: Any, count: int) -> Moments:
    """From this device's sums of x and of x**2."""
    mean, square = batch_mean([total / count for total in sums])
    return Moments(mean, jnp.maximum(square - jnp.square(mean), 0.0))


def as_affine(stats: Moments, scale: Array, bias: Array) -> tuple[Array, Array]:
    """BatchNorm with the given statistics, as a gain and a shift."""
    gain = scale * jax.lax.rsqrt(stats.var + EPSILON)
    return gain, bias - stats.mean * gain


def normalize(x: Float[Array, "*b c"], stats: Moments, scale: Array, bias: Array, *, fused: bool) -> Array:
    gain, shift = (like(part, x, keep_dtype=True) for part in as_affine(stats, scale, bias))
    return (affine if fused else plain_affine)(x, gain, shift, None, identity)


def is_expansion(shape: tuple[int, ...], kernel: Float[Array, "k k i o"], stride: int) -> bool:
    """Whether `expansion_moments` is cheaper than `moments` for an input of `shape`."""
    *taps, inputs, outputs = kernel.shape
    return (*taps, stride) == (1, 1, 1) and outputs >= 4 * inputs and math.prod(shape[:3]) >= 16 * inputs


def expansion_moments(x: Float[Array, "b h w i"], w: Float[Array, "i o"]) -> Moments:
    """The statistics of x @ w, from one pass over the narrow x."""
    mean, square = batch_mean([total * (x.shape[-1] / x.size) for total in _gram(x)])
    spread = jnp.matmul(square - jnp.outer(mean, mean), w, precision="highest")
    return Moments(jnp.sum(mean[:, None] * w, axis=0), jnp.maximum(jnp.sum(w * spread, axis=0), 0.0))


@jax.custom_vjp
def _gram(x: Float[Array, "b h w c"]) -> tuple[Float[Array, " c"], Float[Array, "c c"]]:
    """The sums of the pixels, and of their outer products."""
    return channel_sums(x, x)[0], dispatch(Forms(_gram_by_xla, _gram_by_xla, on_cpu("gradients:gram")), x)


def _gram_by_xla(x: Array) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    return jnp.matmul(rows.T, rows, preferred_element_type=upcast(rows[:0]).dtype)


def _gram_gradient(x: Array, cotangents: tuple[Array, Array]) -> tuple[Array]:
    """One product in the precision of x, where autodiff would take two in float32."""
    d_sum, d_square = cotangents
    return (dense.layer(x, Layer((d_square + d_square.T)[None, None].astype(x.dtype), d_sum)),)


_gram.defvjp(lambda x: (_gram(x), x), _gram_gradient)
