"""Attention whose weights never leave the cache.

`LANES` queries go at a time, one in each lane. Their softmax then runs down the lanes, with no sums across them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from depth_ops.cpu import bridge, planning
from depth_ops.cpu.activations import IDENTITY, LOG2_E, exp2
from depth_ops.cpu.maps import clear, copy, line, share, skewed
from depth_ops.cpu.products import Coming, multiply, multiply_panel, pack
from depth_ops.cpu.target import LANES, leaf, routine
from depth_ops.cpu.tiles import Rows, at_least, fma, load, scratch, select, spaced, store, zeros

QUERIES = 64  # That go at a time, for the gradients.


class Plan(NamedTuple):
    bands: int


def attend(q: Float[Array, "b n heads d"], k: Array, v: Array) -> Float[Array, "b n heads d"]:
    batch, length, heads, width = q.shape

    def cost(panels: int, _: int) -> tuple[float, float]:
        return (panels * LANES + 2 * planning.FETCH) * 2 * k.shape[1] * width, 0

    bands, _ = planning.split(batch * heads, -(-length // LANES), 1, cost)
    return bridge.launch(_band, q, k, v, out=q.shape, plan=Plan(bands), items=batch * heads * bands)


@routine
def _band(
    item: int,
    q: Float[np.ndarray, "b n heads d"],
    k: Float[np.ndarray, "b m heads d"],
    v: Float[np.ndarray, "b m heads d"],
    out: Float[np.ndarray, "b n heads d"],
    plan: Plan,
) -> None:
    """A band of one head's queries."""
    (_, length, heads, width), count = q.shape, k.shape[1]
    image, head = item // (plan.bands * heads), item // plan.bands % heads
    top, bottom = share(item % plan.bands, plan.bands, length, LANES)

    keys, step = Rows(scratch(count * width), line(count, width)), (1 + count) * LANES
    for key in range(count):
        copy(k, ((image * count + key) * heads + head) * width, keys.data, key * width, width)
    values, nothing = scratch(-(-width // LANES) * step), Rows(keys.data[:0], keys.starts)
    columns = v[image].reshape(count, heads * width)[:, head * width : (head + 1) * width]
    for left in range(0, width, LANES):
        pack(columns[:, left : left + LANES], nothing.data, values[left // LANES * step :])

    queries, totals, scores = scratch((1 + width) * LANES), scratch(LANES), Rows(scratch(step), line(count, LANES))
    clear(queries, 0, len(queries))
    weights, channels, pixels = Rows(scores.data, line(LANES, 1)), line(width, 1), line(LANES, heads * width)
    no_more = Coming(np.int64(queries.ctypes.data), 0)
    scale = np.float32(LOG2_E / np.sqrt(width))
    for first in range(top, bottom, LANES):
        taken = min(bottom - first, LANES)
        for query in range(taken):
            for channel in range(width):
                queries[(1 + channel) * LANES + query] = scale * q[image, first + query, head, channel]
        multiply_panel(keys, channels, queries, nothing, scores, 0, LANES, IDENTITY, no_more)
        _exponentiate(scores.data, count, totals)
        target = Rows(out.ravel()[((image * length + first) * heads + head) * width :], pixels[:taken])
        for left in range(0, width, LANES):
            panel, wanted = values[left // LANES * step :], min(width - left, LANES)
            multiply_panel(weights, scores.starts, panel, nothing, target, left, wanted, IDENTITY, no_more)
        for query in range(taken):
            for channel in range(width):
                out[image, first + query, head, channel] *= np.float32(1) / totals[query]


@leaf
def _exponentiate(scores: np.ndarray, count: int, totals: np.ndarray) -> None:
    """A softmax in base 2 down each lane, but for the division by `totals`."""
    total = zeros(1, LANES)
    rows = spaced(total, scores, 0, 0)
    most = load(total, rows, 0, LANES)
    for key in range(count):
        most = at_least(load(total, rows, key * LANES, LANES), most)
    for key in range(count):
        weight = exp2(load(total, rows, key * LANES, LANES) - most)
        store(weight, rows, key * LANES, LANES)
        total = total + weight
    store(total, spaced(total, totals, 0, 0), 0, LANES)


def gradients(q: Float[Array, "b n heads d"], k: Array, v: Array, d_out: Array) -> tuple[Array, Array, Array]:
    (batch, length, heads, _), scale = q.shape, q.shape[-1] ** -0.5
    bands = min(-(-planning.cores() // (batch * heads)), -(-length // QUERIES))
    out, given = [q.shape, (bands, *k.shape), (bands, *v.shape)], (q * (scale * LOG2_E), k, v, d_out)
    dq, dk, dv = bridge.launch(_band_gradients, *given, out=out, plan=Plan(bands), items=batch * heads * bands)
    return dq * scale, bridge.total(dk) / LOG2_E, bridge.total(dv)


@routine
def _band_gradients(
    item: int,
    q: Float[np.ndarray, "b n heads d"],
    k: Float[np.ndarray, "b m heads d"],
    v: Float[np.ndarray, "b m heads d"],
    d_out: Float[np.ndarray, "b n heads d"],
    dq: Float[np.ndarray, "b n heads d"],
    dk: Float[np.ndarray, "bands b m heads d"],
    dv: Float[np.ndarray, "bands b m heads d"],
    plan: Plan,
) -> None:
    """The weights of a block of queries are computed again, and stay in the cache beside their cotangents."""
    (_, length, heads, width), count, band = q.shape, k.shape[1], item % plan.bands
    image, head = item // (plan.bands * heads), item // plan.bands % heads
    top, bottom = share(band, plan.bands, length, 1)
    starts, pixels, columns = line(count, width), line(max(count, length), heads * width), line(max(width, QUERIES), 1)
    keys, values, d_keys, d_values = [Rows(scratch(count * width), starts) for _ in range(4)]
    for key in range(count):
        copy(k[image], pixels[key] + head * width, keys.data, key * width, width)
        copy(v[image], pixels[key] + head * width, values.data, key * width, width)
    weights, d_weights = [Rows(scratch(count * skewed(QUERIES)), line(count, skewed(QUERIES))) for _ in range(2)]
    none, nothing = keys.data[:0], Rows(keys.data[:0], starts)
    for first in range(top, bottom, QUERIES):
        last = min(first + QUERIES, bottom)
        queries, cotangents = q[image, first:last, head, :width], d_out[image, first:last, head, :width]
        multiply(keys, columns, queries.T, none, nothing, weights, IDENTITY)
        multiply(values, columns, cotangents.T, none, nothing, d_weights, IDENTITY)
        for left in range(0, last - first, LANES):
            _through_softmax(weights, d_weights, left, last - first - left)
        multiply(weights, columns, cotangents, none, d_values if first > top else nothing, d_values, IDENTITY)
        multiply(d_weights, columns, queries, none, d_keys if first > top else nothing, d_keys, IDENTITY)
        target = Rows(dq[image].ravel()[pixels[first] + head * width :], pixels[: last - first])
        matrix = keys.data.reshape(count, width)[:, :width]
        multiply(
            Rows(d_weights.data, columns[: last - first]), d_weights.starts, matrix, none, nothing, target, IDENTITY
        )
    for key in range(count):
        copy(d_keys.data, key * width, dk[band, image], pixels[key] + head * width, width)
        copy(d_values.data, key * width, dv[band, image], pixels[key] + head * width, width)


@leaf
def _through_softmax(scores: Rows, d_weights: Rows, left: int, count: int) -> None:
    """Turns scores into weights, and the cotangents of the weights into those of the scores."""
    total = mean = row = zeros(1, LANES)
    most, keys = load(row, select(row, scores, 0), left, count), len(scores.starts)
    for key in range(keys):
        most = at_least(load(row, select(row, scores, key), left, count), most)
    for key in range(keys):
        weight = exp2(load(row, select(row, scores, key), left, count) - most)
        store(weight, select(row, scores, key), left, LANES)
        total, mean = total + weight, fma(weight, load(row, select(row, d_weights, key), left, count), mean)
    part, mean = 1.0 / total, mean / total
    for key in range(keys):
        weight = load(row, select(row, scores, key), left, LANES) * part
        store(weight, select(row, scores, key), left, LANES)
        store(
            weight * (load(row, select(row, d_weights, key), left, count) - mean),
            select(row, d_weights, key),
            left,
            LANES,
        )
