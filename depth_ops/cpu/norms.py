"""BatchNorm's passes over rows that are in the cache: applying it, its sums, and its gradient."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depth_ops.cpu.activations import IDENTITY, RELU6, clamp
from depth_ops.cpu.target import LANES, leaf
from depth_ops.cpu.tiles import Rows, fma, load, mixer, select, shape, spaced, store, where_inside, zeros

_add_rows = mixer([np.ones((1, 1)), np.ones((1, 2))])


def stacked(scale: Array | None, shift: Array | None, channels: int) -> Float[Array, "2 c"]:
    """A scale above a shift, which by default change nothing."""
    return jnp.stack([jnp.ones(channels) if scale is None else scale, jnp.zeros(channels) if shift is None else shift])


@leaf
def apply_affine(
    x: Rows, scale: np.ndarray, shift: np.ndarray, addend: Rows, activation: int, out: Rows, room: int
) -> None:
    """out = activation(x * scale + shift + addend). `addend` may be empty. It may write `room` floats a row."""
    row, count = zeros(1, LANES), len(scale)
    scales, shifts = spaced(row, scale, 0, 0), spaced(row, shift, 0, 0)
    for index in range(len(out.starts)):
        source, extra, target = select(row, x, index), select(row, addend, index), select(row, out, index)
        for left in range(0, count, LANES):
            n = count - left
            z = fma(load(row, source, left, n), load(row, scales, left, n), load(row, shifts, left, n))
            store(
                clamp(z + load(row, extra, left, n) if len(addend.data) else z, activation), target, left, room - left
            )


@leaf
def add_sums(a: Rows, b: Rows, count: int, sums: np.ndarray) -> None:
    """Adds those of `a` and of `a * b`, over `count` channels, to the two rows of `sums`."""
    rows = len(a.starts)
    for left in range(0, count, LANES):
        _add_panel(zeros(2, LANES), 0, rows - rows % 2, a, b, left, count - left, sums)
        _add_panel(zeros(1, LANES), rows - rows % 2, rows, a, b, left, count - left, sums)


@leaf
def _add_panel(tile: Any, start: int, stop: int, a: Rows, b: Rows, left: int, count: int, sums: np.ndarray) -> None:
    total = products = tile
    for first in range(start, stop, shape(tile)[0]):
        values = load(tile, select(tile, a, first), left, count)
        total, products = total + values, fma(values, load(tile, select(tile, b, first), left, count), products)
    _add_to(sums, _add_rows(total), _add_rows(products), left, count)


@leaf
def pull_back(dz: Rows, z: Rows, x: Rows, scale: np.ndarray, activation: int, dx: Rows, sums: np.ndarray) -> None:
    """For z = activation(x * scale + shift): writes dx, and adds the gradients of shift and scale to `sums`."""
    row, cap = zeros(1, LANES), np.float32(6 if activation == RELU6 else np.inf)
    for left in range(0, len(scale), LANES):
        total, products, count = row, row, len(scale) - left
        gain = load(row, spaced(row, scale, 0, 0), left, count)
        for index in range(len(dx.starts)):
            g = load(row, select(row, dz, index), left, count)
            if activation != IDENTITY:
                g = where_inside(g, load(row, select(row, z, index), left, count), cap)
            total, products = total + g, fma(g, load(row, select(row, x, index), left, count), products)
            store(g * gain, select(row, dx, index), left, count)
        _add_to(sums, total, products, left, count)


@leaf
def _add_to(sums: np.ndarray, first: Any, second: Any, left: int, count: int) -> None:
    above, below = spaced(first, sums, 0, 0), spaced(first, sums, sums.strides[0] // 4, 0)
    store(first + load(first, above, left, count), above, left, count)
    store(second + load(first, below, left, count), below, left, count)
