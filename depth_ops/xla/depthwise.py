"""Depthwise convolution as a sum of shifted slices, wherever that beats XLA's grouped convolution.

It does on CPU, by a factor of ten or more, and on GPU for a single image.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops.xla import plain


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Float[Array, "b h w c"], kernel: Float[Array, "k k 1 c"], stride: int) -> Array:
    """Equals `plain.convolve`."""
    return _forward(x, kernel, stride)


@functools.partial(jax.jit, static_argnums=2)  # Layers of one shape share a trace.
def _forward(x: Array, kernel: Array, stride: int) -> Array:
    def grouped(x: Array, kernel: Array) -> Array:
        return plain.convolve(x, kernel, stride)

    def shifted(x: Array, kernel: Array) -> Array:
        # Without the barrier XLA pads again for each tap, and in passes of its own.
        return _shifted_sum(jax.lax.optimization_barrier(_pad(x, len(kernel) // 2)), kernel, stride)

    def shifted_once(x: Array, kernel: Array) -> Array:
        # Without the barrier XLA recomputes the previous layer for every tap.
        padded = _pad(jax.lax.optimization_barrier(x), len(kernel) // 2)
        return _shifted_sum(padded, kernel.astype(jnp.promote_types(x.dtype, jnp.float32)), stride).astype(x.dtype)

    cuda = shifted_once if len(x) == 1 else grouped
    return jax.lax.platform_dependent(x, kernel, cpu=shifted, cuda=cuda, default=grouped)


@functools.partial(jax.jit, static_argnums=0)
def _backward(stride: int, inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    def grouped(x: Array, kernel: Array, dy: Array) -> tuple[Array, Array]:
        return jax.vjp(functools.partial(plain.convolve, stride=stride), x, kernel)[1](dy)

    def shifted(x: Array, kernel: Array, dy: Array) -> tuple[Array, Array]:
        return jax.vjp(lambda x, kernel: _shifted_sum(_pad(x, len(kernel) // 2), kernel, stride), x, kernel)[1](dy)

    return jax.lax.platform_dependent(*inputs, dy, cpu=shifted, default=grouped)


convolve.defvjp(lambda x, kernel, stride: (_forward(x, kernel, stride), (x, kernel)), _backward)


def _pad(x: Array, margin: int) -> Array:
    return jnp.pad(x, ((0, 0), (margin, margin), (margin, margin), (0, 0)))


def _shifted_sum(padded: Array, kernel: Array, stride: int) -> Array:
    height, width = (side - len(kernel) + 1 for side in padded.shape[1:3])
    taps = itertools.product(range(len(kernel)), repeat=2)
    terms = [padded[:, i : i + height : stride, j : j + width : stride] * kernel[i, j] for i, j in taps]
    return functools.reduce(jax.lax.add, terms)
