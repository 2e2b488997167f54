"""y = activation(x * scale + shift) @ w and its sums, for training, with all their gradients in one more pass.

An item takes a band of the pixels, a block at a time. Where the weights outweigh the map it takes a group of the
channels instead: of y's going forward, and of x's going back, so that no two items sum into one gradient.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from depth_ops.cpu import bridge, planning
from depth_ops.cpu.activations import CODES, IDENTITY
from depth_ops.cpu.maps import line, share, skewed
from depth_ops.cpu.norms import add_sums, apply_affine, pull_back, stacked
from depth_ops.cpu.products import multiply
from depth_ops.cpu.target import LANES, ROWS, routine
from depth_ops.cpu.tiles import Rows, scratch
from depth_ops.layers import Activation

BLOCK = 192  # Pixels.


class Plan(NamedTuple):
    activation: int
    is_normalized: int
    groups: int


def forward(x: Array, scale: Array | None, shift: Array | None, w: Array, activation: Activation, _: int) -> tuple:
    rows, affine, w = x.reshape(-1, x.shape[-1]), stacked(scale, shift, x.shape[-1]), w[0, 0]
    bands, groups = planning.split_product(len(rows), w.shape[1], len(w))
    out, plan = [(len(rows), w.shape[1]), (bands, 2, w.shape[1])], Plan(CODES[activation], scale is not None, groups)
    y, sums = bridge.launch(_forward, rows, affine, w, out=out, plan=plan, items=bands * groups)
    return y.reshape(*x.shape[:-1], -1), bridge.total(sums)


def backward(
    x: Array,
    scale: Array | None,
    shift: Array | None,
    w: Array,
    y: Array,
    dy: Array,
    d_sums: Array,
    activation: Activation,
    _: int,
) -> tuple:
    rows, y, dy = (part.reshape(-1, part.shape[-1]) for part in (x, y, dy))
    bands, groups = planning.split_product(len(rows), *w.shape[2:])
    out, plan = (
        [rows.shape, (bands, 2, rows.shape[1]), (bands, *w.shape[2:])],
        Plan(CODES[activation], scale is not None, groups),
    )
    given = rows, stacked(scale, shift, x.shape[-1]), w[0, 0], y, dy, d_sums
    dx, sums, dw = bridge.launch(_backward, *given, out=out, plan=plan, items=bands * groups)
    d_affine = (None, None) if scale is None else bridge.total(sums)[::-1]
    return dx.reshape(x.shape), *d_affine, bridge.total(dw).reshape(w.shape)


@routine
def _blocks(band: int, bands: int, pixels: int) -> list[tuple[int, int]]:
    top, bottom = share(band, bands, pixels, ROWS)
    count = max((bottom - top + BLOCK // 2) // BLOCK, 1)
    parts = [share(index, count, bottom - top, ROWS) for index in range(count)]
    return [(top + start, top + stop) for start, stop in parts]


@routine
def _forward(
    item: int,
    x: Float[np.ndarray, "n c"],
    affine: Float[np.ndarray, "2 c"],
    w: Float[np.ndarray, "c o"],
    y: Float[np.ndarray, "n o"],
    sums: Float[np.ndarray, "bands 2 o"],
    plan: Plan,
) -> None:
    (channels, features), band = w.shape, item // plan.groups
    low, high = share(item % plan.groups, plan.groups, features, LANES)
    inputs, outputs, columns = line(2 * BLOCK, channels), line(2 * BLOCK, features), line(channels, 1)
    places, activated = line(2 * BLOCK, skewed(channels)), scratch(2 * BLOCK * skewed(channels))
    own, nothing = sums[band, :, low:high], Rows(activated[:0], places)
    own[:] = 0
    for start, stop in _blocks(band, len(sums), len(x)):
        raw, z = Rows(x.ravel()[start * channels :], inputs), Rows(activated, places[: stop - start])
        apply_affine(raw, affine[0], affine[1], nothing, plan.activation, z, skewed(channels))
        target = Rows(y.ravel()[start * features + low :], outputs[: stop - start])
        multiply(z, columns, w[:, low:high], nothing.data, nothing, target, IDENTITY)
        add_sums(target, target, high - low, own)


@routine
def _backward(
    item: int,
    x: Float[np.ndarray, "n c"],
    affine: Float[np.ndarray, "2 c"],
    w: Float[np.ndarray, "c o"],
    y: Float[np.ndarray, "n o"],
    dy: Float[np.ndarray, "n o"],
    d_sums: Float[np.ndarray, "2 o"],
    dx: Float[np.ndarray, "n c"],
    sums: Float[np.ndarray, "bands 2 c"],
    dw: Float[np.ndarray, "bands c o"],
    plan: Plan,
) -> None:
    (channels, features), band = w.shape, item // plan.groups
    low, high = share(item % plan.groups, plan.groups, channels, LANES)
    inputs, outputs, columns = line(2 * BLOCK, channels), line(2 * BLOCK, features), line(max(channels, features), 1)
    places, activated = line(2 * BLOCK, skewed(high - low)), scratch(2 * BLOCK * skewed(high - low))
    pitch = skewed(features)
    d_places, cotangents = line(2 * BLOCK, pitch), scratch(2 * BLOCK * pitch)
    own, nothing = sums[band, :, low:high], Rows(activated[:0], places)
    own[:] = 0
    gradient, earlier = Rows(dw[band].ravel()[low * features :], line(high - low, features)), nothing
    for start, stop in _blocks(band, len(sums), len(x)):
        count, first = stop - start, start * features
        d, given = Rows(cotangents, d_places[:count]), Rows(dy.ravel()[first:], outputs)
        apply_affine(Rows(y.ravel()[first:], outputs), d_sums[0], d_sums[1], given, IDENTITY, d, pitch)
        raw, z = Rows(x.ravel()[start * channels + low :], inputs), Rows(activated, places[:count])
        apply_affine(raw, affine[0, low:high], affine[1, low:high], nothing, plan.activation, z, skewed(high - low))
        matrix = cotangents.reshape(2 * BLOCK, pitch)[:count, :features]
        multiply(Rows(z.data, columns[: high - low]), z.starts, matrix, nothing.data, earlier, gradient, IDENTITY)
        target, earlier = Rows(dx.ravel()[start * channels + low :], inputs[:count]), gradient
        multiply(d, columns, w.T[:, low:high], nothing.data, nothing, target, IDENTITY)
        if plan.is_normalized:
            pull_back(target, z, raw, affine[0, low:high], plan.activation, target, own)
