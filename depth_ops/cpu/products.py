"""The matrix product under every kernel.

Weights come in the papers' own layout. A product copies them a panel at a time, `LANES` columns wide, to where they
stay in the first cache while every row passes by, and meanwhile fetches the next panel's from memory.
"""

from typing import Any, NamedTuple

import numpy as np

from depth_ops.cpu.activations import GELU, IDENTITY, clamp, gelu
from depth_ops.cpu.target import HALF, HALF_ROWS, LANES, ROWS, leaf
from depth_ops.cpu.tiles import (
    Rows,
    broadcast,
    fma,
    load,
    prefetch,
    select,
    shape,
    spaced,
    stack,
    store,
    strided,
    transposed,
    zeros,
)

DEPTH = 384  # The most weights in a column of a panel.
PANEL = (1 + DEPTH) * LANES  # Floats, with the bias first.
SHORT = ROWS - 1
STEPS = 8  # Rows of a panel for each prefetch.


class Coming(NamedTuple):
    """The rows of the next panel, in bytes. They are only prefetched, so they need not exist."""

    address: Any
    pitch: int


@leaf
def rows_from(weights: np.ndarray, row: int, column: int) -> Coming:
    down, right = weights.strides
    return Coming(np.int64(weights.ctypes.data) + row * down + column * right, down)


@leaf
def multiply(
    x: Rows, columns: np.ndarray, weights: np.ndarray, bias: np.ndarray, residual: Rows, out: Rows, activation: int
) -> None:
    """out = activation(x[:, columns] @ weights + bias + residual). The last two may be empty."""
    (depth, features), panel = weights.shape, stack(PANEL)
    chunk = -(-depth // -(-depth // DEPTH))
    for top in range(0, depth, chunk):
        bottom = min(top + chunk, depth)
        last = activation if bottom == depth else IDENTITY
        for left in range(0, features, LANES):
            count = min(features - left, LANES)
            pack(weights[top:bottom, left : left + count], bias[left : 0 if top else len(bias)], panel)
            is_chunk_done = left + LANES >= features and bottom < depth
            coming = rows_from(weights, bottom, 0) if is_chunk_done else rows_from(weights, top, left + LANES)
            addend = out if top else residual
            multiply_panel(x, columns[top:bottom], panel, addend, out, left, count, last, coming)
            if last == GELU:
                _apply_gelu(out, left, count)


@leaf
def pack(weights: np.ndarray, bias: np.ndarray, panel: np.ndarray) -> None:
    """Copies `bias`, which may be empty, and up to `LANES` columns of `weights` to a panel, padded with zeros."""
    (depth, count), pitch, row = weights.shape, weights.strides[0] // 4, zeros(1, LANES)
    source, target, lanes = spaced(row, weights, 0, 0), spaced(row, panel, 0, 0), panel_lanes(count)
    store(load(row, spaced(row, bias, 0, 0), 0, min(count, len(bias))), target, 0, LANES)
    if weights.strides[1] != 4:
        _pack_transposed(weights, panel[lanes:], lanes)
        return
    for k in range(depth):
        store(load(row, source, k * pitch, count), target, (1 + k) * lanes, LANES)


@leaf
def _pack_transposed(weights: np.ndarray, out: np.ndarray, lanes: int) -> None:
    """It may write up to `HALF` rows more, and repeats the last column."""
    (depth, count), tile, columns = weights.shape, zeros(HALF, HALF), weights.strides[1] // 4
    for left in range(0, lanes, HALF):
        source = strided(tile, weights, columns, min(left, count - 1), count)
        for k in range(0, depth, HALF):
            store(transposed(load(tile, source, k, depth - k)), spaced(tile, out, k * lanes, lanes), left, HALF)


@leaf
def panel_lanes(count: int) -> int:
    return HALF if count <= HALF else LANES


@leaf
def multiply_panel(
    x: Rows,
    columns: np.ndarray,
    panel: np.ndarray,
    addend: Rows,
    out: Rows,
    left: int,
    count: int,
    activation: int,
    coming: Coming,
) -> None:
    """Computes `count` columns of `out` from `left` on."""

    def cover(tile: Any, start: int, stop: int) -> None:
        _cover(tile, start, stop, x, columns, panel, addend, out, left, count, activation, coming)

    rows = len(out.starts)
    if count <= HALF:
        cover(zeros(HALF_ROWS, HALF), 0, rows)
    else:  # A few tiles one row shorter leave no row to spare.
        tall = max(rows - -rows % ROWS * SHORT, 0)
        cover(zeros(ROWS, LANES), 0, tall)
        cover(zeros(SHORT, LANES), tall, rows)


@leaf
def _cover(
    tile: Any,
    start: int,
    stop: int,
    x: Rows,
    columns: np.ndarray,
    panel: np.ndarray,
    addend: Rows,
    out: Rows,
    left: int,
    count: int,
    activation: int,
    coming: Coming,
) -> None:
    (height, lanes), depth = shape(tile), len(columns)
    factors = spaced(tile, panel, lanes, 0)
    for first in range(start, stop, height):
        rows, sums = select(tile, x, first), load(tile, factors, -lanes, lanes)
        ahead = coming.address + first // height % STEPS * coming.pitch
        for k in range(0, depth - STEPS + 1, STEPS):
            prefetch(ahead + k * coming.pitch)
            for step in range(STEPS):
                column = columns[np.uint64(k + step)]
                sums = fma(broadcast(tile, rows, column), load(tile, factors, (k + step) * lanes, lanes), sums)
        for k in range(depth - depth % STEPS, depth):
            sums = fma(broadcast(tile, rows, columns[np.uint64(k)]), load(tile, factors, k * lanes, lanes), sums)
        if len(addend.data):
            sums = sums + load(tile, select(tile, addend, first), left, count)
        store(clamp(sums, activation), select(tile, out, first), left, count)


@leaf
def _apply_gelu(out: Rows, left: int, count: int) -> None:
    tile = zeros(2, LANES)
    for first in range(0, len(out.starts), 2):
        rows = select(tile, out, first)
        store(gelu(load(tile, rows, left, count)), rows, left, count)
