"""Dense 2D and 3D convolutions for CPUs, where XLA's own run at half the speed of a matrix product, or less."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops import plain, winograd
from depth_ops.windows import shifts


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Float[Array, "b *space c"], kernel: Float[Array, "*taps c o"], stride: int = 1) -> Array:
    """Equals `plain.convolve`."""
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


convolve.defvjp(lambda x, kernel, stride: (_forward(x, kernel, stride), (x, kernel)), _backward)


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
