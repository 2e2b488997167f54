"""Depthwise convolution as a sum of shifted slices, wherever that beats XLA's grouped convolution.

It does on CPU, by a factor of ten or more, and on GPU for a single image.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cgn_jax.kernels import plain


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Float[Array, "b h w c"], kernel: Float[Array, "k k 1 c"], stride: int) -> Array:
    """Equals `plain.convolve`."""
    return _forward(x, kernel, stride)


@functools.partial(jax.jit, static_argnums=2)  # Layers of one shape share a trace.
def _forward(x: Array, kernel: Array, stride: int) -> Array:
    def grouped(x: Array, kernel: Array) -> Array:
        return plain.convolve(x, kernel, stride)

    def shifted(x: Array, kernel: Array) -> Array:
        return _shifted_sum(x, kernel, stride)

    def shifted_once(x: Array, kernel: Array) -> Array:
        # Without the barrier XLA recomputes the previous layer for every tap.
        x = jax.lax.optimization_barrier(x)
        return shifted(x, kernel.astype(jnp.promote_types(x.dtype, jnp.float32))).astype(x.dtype)

    cuda = shifted_once if len(x) == 1 else grouped
    return jax.lax.platform_dependent(x, kernel, cpu=shifted, cuda=cuda, default=grouped)


@functools.partial(jax.jit, static_argnums=0)
def _backward(stride: int, inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    def grouped(x: Array, kernel: Array, dy: Array) -> tuple[Array, Array]:
        return jax.vjp(functools.partial(plain.convolve, stride=stride), x, kernel)[1](dy)

    def shifted(x: Array, kernel: Array, dy: Array) -> tuple[Array, Array]:
        dx = _input_gradient(dy, kernel, stride)[:, : x.shape[1], : x.shape[2]]
        return dx, _kernel_gradient(x, dy, len(kernel), stride)

    return jax.lax.platform_dependent(*inputs, dy, cpu=shifted, default=grouped)


convolve.defvjp(lambda x, kernel, stride: (_forward(x, kernel, stride), (x, kernel)), _backward)


def _pad(x: Array, margin: int) -> Array:
    return jnp.pad(x, ((0, 0), (margin, margin), (margin, margin), (0, 0)))


def _taps(size: int) -> list[tuple[int, ...]]:
    return list(itertools.product(range(size), repeat=2))


def _add(terms: list[Array]) -> Array:
    return functools.reduce(jax.lax.add, terms)


def _shifted_sum(x: Array, kernel: Array, stride: int) -> Array:
    _, height, width, _ = x.shape
    padded = _pad(x, len(kernel) // 2)
    return _add(
        [padded[:, i : i + height : stride, j : j + width : stride] * kernel[i, j] for i, j in _taps(len(kernel))]
    )


def _input_gradient(dy: Array, kernel: Array, stride: int) -> Array:
    """The transposed convolution, one phase of the stride at a time so that no zeros are multiplied."""
    batch, height, width, channels = dy.shape
    margin = len(kernel) // 2
    padded = _pad(dy, margin)

    def phase(row: int, column: int) -> Array:
        terms = []
        for i, j in _taps(len(kernel)):
            (down, row_miss), (right, column_miss) = (
                divmod(row + margin - i, stride),
                divmod(column + margin - j, stride),
            )
            if not (row_miss or column_miss):
                top, left = margin + down, margin + right
                terms.append(padded[:, top : top + height, left : left + width] * kernel[i, j])
        return _add(terms)

    rows = [jnp.stack([phase(row, column) for column in range(stride)], axis=3) for row in range(stride)]
    return jnp.stack(rows, axis=2).reshape(batch, height * stride, width * stride, channels)


def _kernel_gradient(x: Array, dy: Array, size: int, stride: int) -> Array:
    """Sums over rows in a loop, which stays in cache. Autodiff's one reduction per tap is ten times slower."""
    width = x.shape[2]
    padded = _pad(x, size // 2)

    def add_row(row: Array, sums: list[Array]) -> list[Array]:
        window = jax.lax.dynamic_slice_in_dim(padded, row * stride, size, axis=1)
        slope = jax.lax.dynamic_index_in_dim(dy, row, axis=1, keepdims=False)
        products = (window[:, i, j : j + width : stride] * slope for i, j in _taps(size))
        return [total + product for total, product in zip(sums, products, strict=True)]

    sums = jax.lax.fori_loop(0, dy.shape[1], add_row, [jnp.zeros_like(dy[:, 0])] * size**2)
    return jnp.stack([total.sum((0, 1)) for total in sums]).reshape(size, size, 1, -1)
