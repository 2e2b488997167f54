"""The one place that decides how a convolution and its BatchNorm are computed.

Every path computes the same function of the same parameters. "plain" is the textbook form and the
oracle of the others; "auto" is the fastest known form for the platform being compiled for. "fused" adds
Triton kernels for NVIDIA GPUs; see `deferred`.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cgn_jax.kernels import depthwise, plain

Path = Literal["auto", "plain", "fused"]

EPSILON = 1e-5
BATCH_AXIS = "batch"  # Under a `pmap` or `shard_map` axis of this name, batch statistics span it.


class Moments(NamedTuple):
    """The mean and the biased variance of each channel."""

    mean: Float[Array, " c"]
    var: Float[Array, " c"]


def convolve(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k i o"], *, stride: int, path: Path
) -> Float[Array, "b h/stride w/stride o"]:
    """Zero-padded convolution, which is depthwise if the kernel reads one channel of several."""
    kernel = kernel.astype(x.dtype)
    if path == "plain":
        return plain.convolve(x, kernel, stride)
    if kernel.shape[2] != x.shape[-1]:
        return depthwise.convolve(x, kernel, stride)
    if len(kernel) == kernel.shape[3] == stride == 1:  # A matrix this thin would leave an accelerator idle.
        return jax.lax.platform_dependent(x, kernel[0, 0], cpu=_pointwise, default=_weighted_sum)
    if len(kernel) == 1:
        return _pointwise(x[:, ::stride, ::stride], kernel[0, 0])
    return plain.convolve(x, kernel, stride)


def widen(x: Array) -> Array:
    """`x` in float32 at least, as statistics and depths need."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def replicas() -> int:
    """The size of `BATCH_AXIS`, or 1 where there is none."""
    try:
        return jax.lax.axis_size(BATCH_AXIS)
    except NameError:
        return 1


def batch_mean(x: Any) -> Any:
    """The mean over `BATCH_AXIS`, if there is one."""
    return jax.lax.pmean(x, BATCH_AXIS) if replicas() > 1 else x


def moments(x: Float[Array, "b h w c"]) -> Moments:
    """Batch statistics. Both sums come from one pass over `x`."""
    x = widen(x)
    return from_means(x.mean((0, 1, 2)), jnp.square(x).mean((0, 1, 2)))


def from_means(mean: Array, square: Array) -> Moments:
    """From this device's means of x and of x**2."""
    mean, square = batch_mean((mean, square))
    return Moments(mean, jnp.maximum(square - jnp.square(mean), 0.0))


def as_affine(stats: Moments, scale: Array, bias: Array) -> tuple[Array, Array]:
    """BatchNorm with the given statistics, as a gain and a shift."""
    gain = scale * jax.lax.rsqrt(stats.var + EPSILON)
    return gain, bias - stats.mean * gain


def normalize(x: Float[Array, "b h w c"], stats: Moments, scale: Array, bias: Array) -> Float[Array, "b h w c"]:
    gain, shift = as_affine(stats, scale, bias)
    return (x * gain + shift).astype(x.dtype)


def convolve_and_normalize(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k i o"], scale: Array, bias: Array, *, stride: int, path: Path
) -> tuple[Float[Array, "b h/stride w/stride o"], Moments]:
    """Convolution, then BatchNorm by the batch's own statistics, which are returned too."""
    size, _, inputs, outputs = kernel.shape
    if path != "plain" and size == stride == 1 and outputs >= 4 * inputs:
        return _expand_and_normalize(x, kernel[0, 0], scale, bias)
    y = convolve(x, kernel, stride=stride, path=path)
    stats = moments(y)
    return normalize(y, stats, scale, bias), stats


def _weighted_sum(x: Array, w: Float[Array, "i 1"]) -> Array:
    return jnp.sum(x * w[:, 0], axis=-1, keepdims=True)


def _pointwise(x: Array, w: Float[Array, "i o"]) -> Array:
    """x @ w. With the pixels as one axis, the CPU's gradient needs no transposed copy."""
    return (x.reshape(-1, len(w)) @ w).reshape(*x.shape[:-1], -1)


def expansion_moments(x: Array, w: Float[Array, "i o"]) -> tuple[Array, Moments]:
    """`x` less its mean, and the statistics of x @ w, taken from the narrow x."""
    mean = batch_mean(widen(x).mean((0, 1, 2)))
    centred = (x - mean).astype(x.dtype)
    covariance = batch_mean(_covariance(centred.reshape(-1, len(w))))
    var = jnp.maximum(jnp.sum(w * jnp.matmul(covariance, w, precision="highest"), axis=0), 0.0)
    return centred, Moments(jnp.sum(mean[:, None] * w, axis=0), var)


def _expand_and_normalize(x: Array, w: Float[Array, "i o"], scale: Array, bias: Array) -> tuple[Array, Moments]:
    """The wide result is written once and never reread."""
    centred, stats = expansion_moments(x, w)
    folded = w * as_affine(stats, scale, bias)[0]
    return _pointwise(centred, folded.astype(x.dtype)) + bias.astype(x.dtype), stats


@jax.custom_vjp
def _covariance(rows: Float[Array, "n c"]) -> Float[Array, "c c"]:
    return jnp.matmul(rows.T, rows, preferred_element_type=widen(rows[:0]).dtype) / len(rows)


# One product in the rows' own precision, where autodiff would take two in float32.
_covariance.defvjp(
    lambda rows: (_covariance(rows), rows),
    lambda rows, slope: (rows @ ((slope + slope.T) / len(rows)).astype(rows.dtype),),
)
