"""Layers one at a time, each in the form that XLA runs fastest on the platform."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops import normalization
from depth_ops.batches import like
from depth_ops.layers import Layer
from depth_ops.normalization import Moments
from depth_ops.xla import dense, depthwise, plain, volumes


def chain(
    x: Array, layers: Sequence[Layer], residual: Array | None, *, is_plain: bool = False
) -> tuple[Array, list[Moments | None]]:
    statistics = []
    for index, layer in enumerate(layers, start=1):
        x, stats = _unactivated(x, layer, is_plain)
        x = layer.activation(x if residual is None or index < len(layers) else x + residual)
        statistics.append(stats)
    return x, statistics


def _unactivated(x: Array, layer: Layer, is_plain: bool) -> tuple[Array, Moments | None]:
    kernel, bias, scale = layer.kernel, layer.bias, layer.scale
    if scale is not None and not is_plain and normalization.is_expansion(x.shape, kernel, layer.stride):
        # The wide result is written once and never reread.
        gain, shift = normalization.as_affine(stats := normalization.expansion_moments(x, kernel[0, 0]), scale, bias)
        return pointwise(x, (kernel[0, 0] * gain).astype(x.dtype)) + shift.astype(x.dtype), stats
    y = (plain.convolve if is_plain else convolve)(x, like(kernel, x), layer.stride)
    if scale is None:
        return y + bias.astype(y.dtype), None
    stats = normalization.moments(y, fused=False)
    return normalization.normalize(y, stats, scale, bias, fused=False), stats


def convolve(x: Float[Array, "b *space c"], kernel: Float[Array, "*taps i o"], stride: int = 1) -> Array:
    """Equals `plain.convolve`, for a kernel that is `like` x."""
    if kernel.shape[-2] != x.shape[-1]:
        return depthwise.convolve(x, kernel, stride)
    if kernel.shape == (1, 1, x.shape[-1], 1) and stride == 1:  # A matrix this thin would leave an accelerator idle.
        return jax.lax.platform_dependent(x, kernel[0, 0], cpu=pointwise, default=_weighted_sum)
    if kernel.shape[:-2] == (1, 1):
        return pointwise(x[:, ::stride, ::stride], kernel[0, 0])
    default = volumes.folded if x.ndim == 5 and stride == 1 else functools.partial(plain.convolve, stride=stride)
    return jax.lax.platform_dependent(x, kernel, cpu=functools.partial(dense.convolve, stride=stride), default=default)


def pointwise(x: Float[Array, "*b i"], w: Float[Array, "i o"]) -> Float[Array, "*b o"]:
    """x @ w. With the pixels as one axis, the CPU's gradient needs no transposed copy."""
    is_widened = x.dtype == w.dtype == jnp.bfloat16 and jax.default_backend() == "cpu"
    return (_widened if is_widened else jnp.matmul)(x.reshape(-1, len(w)), w).reshape(*x.shape[:-1], w.shape[1])


@jax.custom_vjp
def _widened(a: Array, b: Array) -> Array:
    """a @ b. A CPU multiplies bfloat16 quickly only into float32, which autodiff would not do for the gradients."""
    return jnp.matmul(a, b, preferred_element_type=jnp.float32).astype(a.dtype)


def _widened_gradients(factors: tuple[Array, Array], d: Array) -> tuple[Array, Array]:
    a, b = factors
    # XLA would fold the transpose into the product, and then compute that in float32.
    transposed = jax.lax.optimization_barrier(b.T.ravel()).reshape(b.shape[::-1])
    return _widened(d, transposed), _widened(a.T, d)


_widened.defvjp(lambda a, b: (_widened(a, b), (a, b)), _widened_gradients)


def _weighted_sum(x: Array, w: Float[Array, "i 1"]) -> Array:
    return jnp.sum(x * w[:, 0], axis=-1, keepdims=True)
