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


def _shifted_sum(padded: Array, kernel: Array, stride: int) -> Array:
    height, width = (side - len(kernel) + 1 for side in padded.shape[1:3])
    return _add(
        [padded[:, i : i + height : stride, j : j + width : stride] * kernel[i, j] for i, j in _taps(len(kernel))]
    )


def _input_gradient(dy: Array, kernel: Array, stride: int) -> Array:
    """The transposed convolution, one phase of the stride at a time so that no zeros are multiplied."""
    batch, height, width, channels = dy.shape
    margin = len(kernel) // 2
    padded = jax.lax.optimization_barrier(_pad(dy, margin))

    def phase(row: int, column: int) -> Array:
        terms = []
        for i, j in _taps(len(kernel)):
            down, row_miss = divmod(row + margin - i, stride)
            right, column_miss = divmod(column + margin - j, stride)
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
        """One running sum for each column of the kernel, holding all of its rows."""
        window = jax.lax.dynamic_slice_in_dim(padded, row * stride, size, axis=1)
        cotangent = jax.lax.dynamic_slice_in_dim(dy, row, 1, axis=1)
        return [total + window[:, :, j : j + width : stride] * cotangent for j, total in enumerate(sums)]

    batch, rows, columns, channels = dy.shape
    sums = jax.lax.fori_loop(0, rows, add_row, [jnp.zeros_like(dy, shape=(batch, size, columns, channels))] * size)
    return jnp.stack([total.sum((0, 2)) for total in sums], axis=1)[:, :, None]
