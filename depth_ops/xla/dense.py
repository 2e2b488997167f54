"""A dense convolution and its gradients on a CPU, where XLA's own run at half the speed of a matrix product."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops.dispatch import Forms, dispatch
from depth_ops.layers import Layer
from depth_ops.windows import shifts
from depth_ops.xla import plain


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Float[Array, "b *space c"], kernel: Float[Array, "*taps c o"], stride: int) -> Array:
    """Equals `plain.convolve`."""
    return dispatch(Forms(_by_xla, _by_xla, _on_cpu), x, Layer(kernel, jnp.zeros(kernel.shape[-1]), stride=stride))


def _gradients(stride: int, inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    dx, d_kernel = jax.vjp(functools.partial(_by_patches, stride=stride), x, kernel)[1](dy)
    return convolve(dy, jnp.flip(kernel, range(kernel.ndim - 2)).mT, 1) if stride == 1 else dx, d_kernel


convolve.defvjp(lambda x, kernel, stride: (convolve(x, kernel, stride), (x, kernel)), _gradients)


def _by_xla(x: Array, layer: Layer) -> Array:
    return plain.convolve(x, layer.kernel, layer.stride)


def _on_cpu(x: Array, layer: Layer) -> Array:
    from depth_ops.cpu import chains

    return chains.chain(x, [layer], None) if chains.has_kernel(x.shape, [layer]) else _by_xla(x, layer)


def _by_patches(x: Array, kernel: Array, stride: int) -> Array:
    """One matrix product, with a row for each output's patch."""
    for axis in reversed(range(1, x.ndim - 1)):
        x = jnp.concatenate(shifts(x, axis, kernel.shape[axis - 1], stride), axis=-1)
    return (x.reshape(-1, x.shape[-1]) @ kernel.reshape(x.shape[-1], -1)).reshape(*x.shape[:-1], -1)
