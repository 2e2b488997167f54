"""Minimal filtering (Winograd, 1980) from row to row, at stride 1.

Four output rows take 6 convolutions along a row instead of 12, or with five taps, 8 instead of 20. With d the input
rows that they read and g the kernel's rows, they are A' (B' d * G g). The rows of a volume are maps.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depth_ops.xla import plain

GROUP = 4
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # Evaluating at these keeps float32's error near 1e-6.


def matrices(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """B', G and A', for a kernel of `size` taps."""

    def evaluating(terms: int) -> np.ndarray:
        """Evaluates a polynomial at the points, and lastly at infinity."""
        return np.vstack([np.vander(POINTS[: GROUP + size - 2], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluating(GROUP + size - 1)).T, evaluating(size), evaluating(GROUP).T


def suits(x: Array, kernel: Array) -> bool:
    """Whether it is both precise enough and, having enough arithmetic to save, faster."""
    is_precise = GROUP + len(kernel) - 2 <= len(POINTS)
    return is_precise and (x.ndim == 5 or kernel.shape[-2] * kernel.shape[-1] >= 512)


def convolve(x: Float[Array, "b *space c"], kernel: Float[Array, "*taps c o"]) -> Float[Array, "b *space o"]:
    (batch, rows, columns, *planes, _), taps = x.shape, kernel.shape[:-2]
    _, g, at = matrices(taps[0])
    kernels = _mix(g, jnp.unstack(kernel if planes else kernel[:, None]))
    shape = batch, -(-rows // GROUP), -1, *planes, kernel.shape[-1]
    products = [y.reshape(shape)[:, :, :columns] for y in map(plain.convolve, _inputs(x, taps), kernels)]
    y = jnp.stack(_mix(at, products), axis=2)
    return y.reshape(batch, -1, columns, *shape[3:])[:, :rows]


def kernel_gradient(x: Array, dy: Array, taps: tuple[int, ...], of_row: Callable[..., Array]) -> Array:
    """`of_row(x, dy, taps)` is the kernel gradient of a 2D convolution."""
    _, g, at = matrices(taps[0])
    outputs = _mix(at.T, _rows(dy, taps, margin=0))
    row_taps = taps[1:] if x.ndim == 5 else (1, taps[1])
    slopes = jax.vmap(functools.partial(of_row, taps=row_taps))(jnp.stack(_inputs(x, taps)), jnp.stack(outputs))
    slope = jnp.tensordot(g.T.astype(x.dtype), slopes, 1)
    return slope.reshape(*taps, *slope.shape[-2:])


def _inputs(x: Array, taps: tuple[int, ...]) -> list[Array]:
    """B' d."""
    return _mix(matrices(taps[0])[0], _rows(x, taps, margin=taps[0] // 2))


def _rows(x: Array, taps: tuple[int, ...], margin: int) -> list[Array]:
    """The first row of every group and its margins, then the second, and so on, each as a batch of maps."""
    _, rows, columns, *planes, channels = x.shape
    # A map's rows are convolved fastest as one long row, with zeros between them.
    gap, shape = (0, (-1, columns, *planes, channels)) if planes else (taps[1] // 2, (1, 1, -1, channels))
    margins = (0, 0), (margin, margin + -rows % GROUP), (0, gap), *[(0, 0)] * (x.ndim - 3)
    padded = jax.lax.optimization_barrier(jnp.pad(x, margins))  # Or XLA pads again for every sum.
    return [padded[:, first : first + rows : GROUP].reshape(shape) for first in range(GROUP + 2 * margin)]


def _mix(matrix: np.ndarray, arrays: Sequence[Array]) -> list[Array]:
    """`matrix @ arrays` as sums, which XLA fuses with their neighbours."""
    rows = ([float(w) * x for w, x in zip(row, arrays, strict=True) if abs(w) > 1e-9] for row in matrix)
    return [functools.reduce(jnp.add, terms) for terms in rows]
