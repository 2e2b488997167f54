"""A dense convolution and its gradients on a CPU, where XLA's own run at half the speed of a matrix product."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops.dispatch import Forms, dispatch, on_cpu
from depth_ops.layers import Layer
from depth_ops.windows import shifts
from depth_ops.xla import plain


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Float[Array, "b *space c"], kernel: Float[Array, "*taps c o"], stride: int) -> Array:
    """Equals `plain.convolve`."""
    return layer(x, Layer(kernel, jnp.zeros(kernel.shape[-1]), stride=stride))


def _gradients(stride: int, inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    if stride == 1:
        dx = convolve(dy, dispatch(Forms(_flipped, _flipped, on_cpu("passes:flipped")), kernel), 1)
    else:
        (dx,) = jax.vjp(lambda x: _by_patches(x, kernel, stride), x)[1](dy)
    return dx, _kernel_gradient(x, dy, kernel, stride)


convolve.defvjp(lambda x, kernel, stride: (convolve(x, kernel, stride), (x, kernel)), _gradients)


def layer(x: Array, layer: Layer) -> Array:
    """With no activation, and no gradient of its own."""
    return dispatch(Forms(_by_xla, _by_xla, _on_cpu), x, layer)


def _kernel_gradient(x: Array, dy: Array, kernel: Array, stride: int) -> Array:
    forms = Forms(_gradient_by_xla, _gradient_by_xla, _gradient_on_cpu)
    return dispatch(forms, x, dy, Layer(kernel, jnp.zeros(kernel.shape[-1]), stride=stride))


def _by_xla(x: Array, layer: Layer) -> Array:
    is_product = layer.kernel.shape[:-2] == (1, 1)
    y = _by_patches(x, layer.kernel, layer.stride) if is_product else plain.convolve(x, layer.kernel, layer.stride)
    return y + layer.bias.astype(x.dtype)


def _gradient_by_xla(x: Array, dy: Array, layer: Layer) -> Array:
    return jax.vjp(lambda kernel: plain.convolve(x, kernel, layer.stride), layer.kernel)[1](dy)[0]


def _on_cpu(x: Array, layer: Layer) -> Array:
    has_kernel = on_cpu("chains:has_kernel")(x.shape, [layer])
    return on_cpu("chains:chain")(x, [layer], None) if has_kernel else _by_xla(x, layer)


def _gradient_on_cpu(x: Array, dy: Array, layer: Layer) -> Array:
    has_kernel = on_cpu("chains:has_kernel")(x.shape, [layer])
    return (on_cpu("gradients:kernel_gradient") if has_kernel else _gradient_by_xla)(x, dy, layer)


def _flipped(kernel: Array) -> Array:
    return jnp.flip(kernel, range(kernel.ndim - 2)).mT


def _by_patches(x: Array, kernel: Array, stride: int) -> Array:
    """One matrix product, with a row for each output's patch."""
    for axis in reversed(range(1, x.ndim - 1)):
        x = jnp.concatenate(shifts(x, axis, kernel.shape[axis - 1], stride), axis=-1)
    return (x.reshape(-1, x.shape[-1]) @ kernel.reshape(x.shape[-1], -1)).reshape(*x.shape[:-1], -1)
