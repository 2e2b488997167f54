"""Passes over a map that XLA makes several times more slowly than memory allows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from depth_ops.cpu import bridge, planning
from depth_ops.cpu.activations import LOG2_E, exp2
from depth_ops.cpu.maps import share
from depth_ops.cpu.target import LANES, leaf
from depth_ops.cpu.tiles import at_most, fma, load, spaced, stack, store, zeros

TWO_ROWS = 2 * LANES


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
