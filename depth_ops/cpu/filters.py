"""Depthwise filtering of one panel of channels, in a band of rows that stays in the cache."""

from typing import Any, NamedTuple

import numpy as np

from depth_ops.cpu.activations import clamp
from depth_ops.cpu.maps import clear, lattice
from depth_ops.cpu.products import PANEL, pack
from depth_ops.cpu.target import HALF, HALF_ROWS, LANES, ROWS, leaf, routine
from depth_ops.cpu.tiles import Rows, fma, load, scratch, select, shape, spaced, stack, store, zeros

TAPS = 5  # Whose gradients are summed at once.


class Window(NamedTuple):
    """A band's inputs, inside a border of zeros."""

    inside: Rows  # Those in the image, from row `first` on.
    corners: Rows  # Each output's first tap.
    taps: np.ndarray
    first: int


@routine
def window(height: int, width: int, size: int, stride: int, top: int, bottom: int) -> Window:
    """For the output rows from `top` to `bottom`."""
    above, span, pitch = top * stride - size // 2, (bottom - top - 1) * stride + size, (width + size - 1) * LANES
    first, last = max(above, 0), min(above + span, height)
    wide, corner = scratch(span * pitch), (first - above) * pitch + size // 2 * LANES
    clear(wide, 0, corner)
    for row in range(last - first):
        end = corner + row * pitch + width * LANES
        clear(wide, end, pitch - width * LANES if first + row + 1 < last else len(wide) - end)
    inside = Rows(wide[corner:], lattice((1, last - first, width), (0, pitch, LANES)))
    corners = Rows(wide, lattice((1, bottom - top, -(-width // stride)), (0, stride * pitch, stride * LANES)))
    return Window(inside, corners, lattice((1, size, size), (0, pitch, LANES)), first)


@leaf
def filter_panel(
    corners: Rows, taps: np.ndarray, weights: np.ndarray, bias: np.ndarray, out: Rows, room: int, activation: int
) -> None:
    """It may write `room` lanes of each row."""
    panel = stack(PANEL)
    pack(weights, bias, panel)
    if weights.shape[1] <= HALF:
        _filter_tiles(zeros(HALF_ROWS, HALF), corners, taps, panel, out, room, activation)
    else:
        _filter_tiles(zeros(ROWS, LANES), corners, taps, panel, out, room, activation)


@leaf
def _filter_tiles(
    tile: Any, corners: Rows, taps: np.ndarray, panel: np.ndarray, out: Rows, room: int, activation: int
) -> None:
    height, lanes = shape(tile)
    factors = spaced(tile, panel, lanes, 0)
    for first in range(0, len(out.starts), height):
        rows, sums = select(tile, corners, first), load(tile, factors, -lanes, lanes)
        for tap in range(len(taps)):
            sums = fma(load(tile, rows, taps[tap], lanes), load(tile, factors, tap * lanes, lanes), sums)
        store(clamp(sums, activation), select(tile, out, first), 0, room)


@leaf
def filter_gradient(corners: Rows, taps: np.ndarray, dy: Rows, out: np.ndarray) -> None:
    """Writes the gradient of each tap's weights to a row of `out`."""
    if out.shape[1] <= HALF:
        _sum_taps(zeros(TAPS, HALF), zeros(1, HALF), corners, taps, dy, out)
    else:
        _sum_taps(zeros(TAPS, LANES), zeros(1, LANES), corners, taps, dy, out)


@leaf
def _sum_taps(tile: Any, row: Any, corners: Rows, taps: np.ndarray, dy: Rows, out: np.ndarray) -> None:
    lanes, pitch, spare = shape(tile)[1], out.strides[0] // 4, stack(PANEL)
    for first in range(0, len(taps), TAPS):
        inputs, sums, cotangents = select(tile, Rows(corners.data, taps), first), tile, spaced(row, dy.data, 0, 0)
        for pixel in range(np.uint64(len(dy.starts))):
            values = load(tile, inputs, corners.starts[pixel], lanes)
            sums = fma(values, load(row, cotangents, dy.starts[pixel], lanes), sums)
        store(sums, spaced(tile, spare, 0, lanes), 0, lanes)
        for tap in range(first, min(first + TAPS, len(taps))):
            total = load(row, spaced(row, spare, 0, 0), (tap - first) * lanes, lanes)
            store(total, spaced(row, out, tap * pitch, 0), 0, out.shape[1])
