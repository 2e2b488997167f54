"""Dense 2D and 3D convolutions for CPUs, where XLA's own run at half the speed of a matrix product, or less."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depth_ops.windows import shifts
from depth_ops.xla import plain, winograd


def convolve(x: Float[Array, "b *space c"], kernel: Float[Array, "*taps c o"], stride: int = 1) -> Array:
    """Equals `plain.convolve`, for float32 or wider."""
    if kernel.shape[-1] > 8 or stride > 1 or x.shape[-2] % 2:
        return _convolve(x, kernel, stride)
    # An output this narrow cannot fill the vectors, so neighbours along the last axis go two at a time.
    pairs, reach = x.reshape(*x.shape[:-2], -1, 2 * x.shape[-1]), (kernel.shape[-3] + 1) // 4
    return _convolve(pairs, banded(kernel, 2, reach), 1).reshape(*x.shape[:-1], -1)


def banded(kernel: Float[Array, "*taps k c o"], group: int, reach: int) -> Float[Array, "*taps n group*c group*o"]:
    """The kernel for a last axis that joins the channels `group` at a time. It reads `reach` groups a side."""
    *taps, size, channels, _ = kernel.shape
    # Output q reads input p through tap p - q + size // 2, if there is such a tap.
    p, q = np.arange(-reach * group, (reach + 1) * group)[:, None], np.arange(group)
    band = (p - q + size // 2)[..., None] == np.arange(size)
    wide = jnp.einsum("pqt,...tco->...pcqo", band.astype(kernel.dtype), kernel, precision="highest")
    return wide.reshape(*taps, 2 * reach + 1, group * channels, -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: Array, kernel: Array, stride: int) -> Array:
    return _forward(x, kernel, stride)


@functools.partial(jax.jit, static_argnums=2)  # Layers of one shape share a trace.
def _forward(x: Array, kernel: Array, stride: int) -> Array:
    if _is_small(x, kernel):
        return _by_patches(x, kernel, stride)
    if stride == 1 and winograd.suits(x, kernel):
        return winograd.convolve(x, kernel)
    return plain.convolve(x, kernel, stride)


@functools.partial(jax.jit, static_argnums=0)
def _backward(stride: int, inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    if stride > 1 or _is_small(x, kernel):
        return jax.vjp(functools.partial(_by_patches, stride=stride), x, kernel)[1](dy)
    dx = _forward(dy, jnp.flip(kernel, range(kernel.ndim - 2)).mT, 1)
    if winograd.suits(x, kernel):
        return dx, winograd.kernel_gradient(x, dy, kernel.shape[:-2], _kernel_gradient)
    return dx, _kernel_gradient(x, dy, kernel.shape[:-2])


_convolve.defvjp(lambda x, kernel, stride: (_forward(x, kernel, stride), (x, kernel)), _backward)


def _is_small(x: Array, kernel: Array) -> bool:
    """Whether the kernel outweighs the map, so that rearranging it would cost more than it saves."""
    return math.prod(x.shape[:-1]) < 2 * max(kernel.shape[-2:])


def _by_patches(x: Array, kernel: Array, stride: int) -> Array:
    """One matrix product, with a row for each output's patch."""
    for axis in reversed(range(1, x.ndim - 1)):
        x = jnp.concatenate(shifts(x, axis, kernel.shape[axis - 1], stride), axis=-1)
    return (x.reshape(-1, x.shape[-1]) @ kernel.reshape(x.shape[-1], -1)).reshape(*x.shape[:-1], -1)


def _kernel_gradient(x: Array, dy: Array, taps: tuple[int, ...]) -> Float[Array, "*taps c o"]:
    """One matrix product. Shifting x one way is shifting dy the other, so neither need grow to whole patches."""
    channels, features = x.shape[-1], dy.shape[-1]
    dy = jnp.concatenate(shifts(dy, 1, taps[0])[::-1], axis=-1)
    for axis in reversed(range(2, x.ndim - 1)):
        x = jnp.concatenate(shifts(x, axis, taps[axis - 1]), axis=-1)
    slope = x.reshape(-1, x.shape[-1]).T @ dy.reshape(-1, dy.shape[-1])
    return jnp.moveaxis(slope.reshape(*taps[1:], channels, taps[0], features), -2, 0)
