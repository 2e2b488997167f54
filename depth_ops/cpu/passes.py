"""Passes over a map that XLA makes several times more slowly than memory allows."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from depth_ops.cpu import bridge, planning
from depth_ops.cpu.activations import CODES, LOG2_E, exp2
from depth_ops.cpu.maps import line, share
from depth_ops.cpu.norms import add_sums, apply_affine, pull_back
from depth_ops.cpu.target import HALF, LANES, leaf, routine
from depth_ops.cpu.tiles import Rows, at_most, fma, load, spaced, stack, store, strided, transposed, zeros
from depth_ops.layers import Activation

TWO_ROWS = 2 * LANES
BLOCK = 64  # Rows that are taken a panel at a time.


class Plan(NamedTuple):
    items: int


def exp_of_sum(
    across: Float[Array, "h w k c"], down: Float[Array, "h k w c"], cap: Float[Array, " 1"]
) -> Float[Array, "h k w k c"]:
    plan, out = Plan(min(len(down), planning.cores())), (*down.shape[:3], *across.shape[2:])
    return bridge.launch(_exp_rows, across, down, cap, out=out, plan=plan, items=plan.items)


@leaf
def _exp_rows(
    item: int,
    across: Float[np.ndarray, "h w k c"],
    down: Float[np.ndarray, "h k w c"],
    cap: Float[np.ndarray, " 1"],
    out: Float[np.ndarray, "h k w k c"],
    plan: Plan,
) -> None:
    (rows, factor, width, _, channels), tile = out.shape, zeros(1, LANES)
    top, bottom = share(item, plan.items, rows, 1)
    for row in range(top * factor, bottom * factor):
        for column in range(width):
            first = spaced(tile, across, (row // factor * width + column) * factor * channels, 0)
            second = spaced(tile, down, (row * width + column) * channels, 0)
            target = spaced(tile, out, (row * width + column) * factor * channels, 0)
            for c in range(0, channels, LANES):
                shared = load(tile, second, c, channels - c)
                for place in range(c, factor * channels, channels):
                    total = load(tile, first, place, channels - c) + shared
                    store(exp2(at_most(total, cap[0]) * LOG2_E), target, place, channels - c)


def channel_sums(a: Float[Array, "*b c"], b: Float[Array, "*b c"]) -> Float[Array, "2 c"]:
    a, b = (x.reshape(-1, x.shape[-1]) for x in (a, b))
    plan = Plan(min(-(-len(a) // BLOCK), 2 * planning.cores()))
    return bridge.total(bridge.launch(_sum_rows, a, b, out=(plan.items, 2, a.shape[1]), plan=plan, items=plan.items))


@routine
def _sum_rows(
    item: int, a: Float[np.ndarray, "n c"], b: Float[np.ndarray, "n c"], out: Float[np.ndarray, "items 2 c"], plan: Plan
) -> None:
    (top, bottom), channels = share(item, plan.items, len(a), 1), a.shape[1]
    starts, out[item] = line(BLOCK, channels), 0
    for first in range(top, bottom, BLOCK):
        rows = starts[: bottom - first]
        add_sums(_block(a, first, rows), _block(b, first, rows), channels, out[item, :, :channels])


class AffinePlan(NamedTuple):
    items: int
    activation: int


def affine(x: Array, scale: Array, shift: Array, residual: Array | None, activation: Activation) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    addend, plan = rows[:0] if residual is None else residual.reshape(rows.shape), _plan(rows, activation)
    return bridge.launch(_affine_rows, rows, scale, shift, addend, out=rows.shape, plan=plan, items=plan.items).reshape(
        x.shape
    )


def affine_gradients(x: Array, scale: Array, z: Array, dz: Array, activation: Activation) -> tuple[Array, Array]:
    """That of x, and those of the shift and the scale."""
    rows, z, dz = (part.reshape(-1, x.shape[-1]) for part in (x, z, dz))
    plan = _plan(rows, activation)
    out = [rows.shape, (plan.items, 2, len(scale))]
    dx, sums = bridge.launch(_pull_rows, rows, scale, z, dz, out=out, plan=plan, items=plan.items)
    return dx.reshape(x.shape), bridge.total(sums)


def _plan(rows: Array, activation: Activation) -> AffinePlan:
    return AffinePlan(min(-(-len(rows) // BLOCK), 2 * planning.cores()), CODES[activation])


@routine
def _affine_rows(
    item: int,
    x: Float[np.ndarray, "n c"],
    scale: Float[np.ndarray, " c"],
    shift: Float[np.ndarray, " c"],
    addend: Float[np.ndarray, "n c"],
    out: Float[np.ndarray, "n c"],
    plan: AffinePlan,
) -> None:
    (top, bottom), starts = share(item, plan.items, len(x), 1), line(BLOCK, len(scale))
    for first in range(top, bottom, BLOCK):
        rows = starts[: bottom - first]
        source, extra, target = _block(x, first, rows), _block(addend, first, rows), _block(out, first, rows)
        apply_affine(source, scale[:], shift[:], extra, plan.activation, target, len(scale))


@routine
def _pull_rows(
    item: int,
    x: Float[np.ndarray, "n c"],
    scale: Float[np.ndarray, " c"],
    z: Float[np.ndarray, "n c"],
    dz: Float[np.ndarray, "n c"],
    dx: Float[np.ndarray, "n c"],
    sums: Float[np.ndarray, "items 2 c"],
    plan: AffinePlan,
) -> None:
    (top, bottom), starts, sums[item] = share(item, plan.items, len(x), 1), line(BLOCK, len(scale)), 0
    for first in range(top, bottom, BLOCK):
        rows, own = starts[: bottom - first], sums[item, :, : len(scale)]
        given = _block(dz, first, rows), _block(z, first, rows), _block(x, first, rows)
        pull_back(*given, scale[:], plan.activation, _block(dx, first, rows), own)


@routine
def _block(x: np.ndarray, first: int, starts: np.ndarray) -> Rows:
    return Rows(x.ravel()[first * x.shape[1] :], starts)


def flipped(kernel: Float[Array, "*taps c o"]) -> Float[Array, "*taps o c"]:
    taps, plan = kernel.reshape(-1, *kernel.shape[-2:]), Plan(math.prod(kernel.shape[:-2]))
    return bridge.launch(_flip_tap, taps, out=taps.mT.shape, plan=plan, items=plan.items).reshape(kernel.mT.shape)


@leaf
def _flip_tap(item: int, x: Float[np.ndarray, "taps c o"], out: Float[np.ndarray, "taps o c"], plan: Plan) -> None:
    (taps, channels, features), tile = x.shape, zeros(HALF, HALF)
    for band in range(0, channels, 4 * HALF):  # So that whole lines are written at a time.
        for left in range(0, features, HALF):
            target = strided(tile, out[taps - 1 - item], channels, left, features)
            for top in range(band, min(band + 4 * HALF, channels), HALF):
                values = load(tile, strided(tile, x[item], features, top, channels), left, features - left)
                store(transposed(values), target, top, channels - top)


def layer_norm(x: Float[Array, "n c"], scale: Array, bias: Array, epsilon: Float[Array, " 1"]) -> Float[Array, "n c"]:
    plan = Plan(min(len(x), planning.cores()))
    return bridge.launch(_normalize_rows, x, scale, bias, epsilon, out=x.shape, plan=plan, items=plan.items)


@leaf
def _normalize_rows(
    item: int,
    x: Float[np.ndarray, "n c"],
    scale: Float[np.ndarray, " c"],
    bias: Float[np.ndarray, " c"],
    epsilon: Float[np.ndarray, " 1"],
    out: Float[np.ndarray, "n c"],
    plan: Plan,
) -> None:
    (rows, channels), tile, lanes = x.shape, zeros(1, LANES), stack(TWO_ROWS)
    top, bottom = share(item, plan.items, rows, 1)
    for row in range(top, bottom):
        source, sums, squares = spaced(tile, x, row * channels, 0), tile, tile
        for c in range(0, channels, LANES):
            values = load(tile, source, c, channels - c)
            sums, squares = sums + values, fma(values, values, squares)
        store(sums, spaced(tile, lanes, 0, 0), 0, LANES)
        store(squares, spaced(tile, lanes, 0, 0), LANES, LANES)
        mean = square = 0.0
        for lane in range(LANES):
            mean, square = mean + lanes[lane], square + lanes[LANES + lane]
        mean, square = mean / channels, square / channels
        gain = 1 / np.sqrt(max(square - mean * mean, 0.0) + epsilon[0])
        for c in range(0, channels, LANES):
            values = (load(tile, source, c, channels - c) - mean) * gain
            factors, shifts = spaced(tile, scale, 0, 0), spaced(tile, bias, 0, 0)
            values = fma(values, load(tile, factors, c, channels - c), load(tile, shifts, c, channels - c))
            store(values, spaced(tile, out, row * channels, 0), c, channels - c)
