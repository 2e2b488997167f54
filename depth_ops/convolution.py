"""The one place that decides how a convolution is computed."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops import dense, depthwise, plain
from depth_ops.batches import like

Path = Literal["auto", "plain", "fused"]


def convolve(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k i o"], *, stride: int = 1, path: Path = "auto"
) -> Float[Array, "b h/stride w/stride o"]:
    """Zero-padded convolution in the dtype of `x`. It is depthwise if the kernel reads one channel of several."""
    kernel = like(kernel, x)
    if path == "plain":
        return plain.convolve(x, kernel, stride)
    if kernel.shape[2] != x.shape[-1]:
        return depthwise.convolve(x, kernel, stride)
    if len(kernel) == kernel.shape[3] == stride == 1:  # A matrix this thin would leave an accelerator idle.
        return jax.lax.platform_dependent(x, kernel[0, 0], cpu=pointwise, default=_weighted_sum)
    if len(kernel) == 1:
        return pointwise(x[:, ::stride, ::stride], kernel[0, 0])
    if jnp.finfo(x.dtype).bits < 32:  # Too coarse for the CPU's form.
        return plain.convolve(x, kernel, stride)
    cpu, default = (functools.partial(form.convolve, stride=stride) for form in (dense, plain))
    return jax.lax.platform_dependent(x, kernel, cpu=cpu, default=default)


def pointwise(x: Float[Array, "*b i"], w: Float[Array, "i o"]) -> Float[Array, "*b o"]:
    """x @ w. With the pixels as one axis, the CPU's gradient needs no transposed copy."""
    return (x.reshape(-1, len(w)) @ w).reshape(*x.shape[:-1], -1)


def widen(x: Array) -> Array:
    """`x` in float32 at least, as statistics and depths need."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _weighted_sum(x: Array, w: Float[Array, "i 1"]) -> Array:
    return jnp.sum(x * w[:, 0], axis=-1, keepdims=True)
