"""An inverted residual, or a separable convolution, whose wide maps never leave the cache.

An item expands and filters its band `LANES` channels at a time, then projects them all. Where a map is too small to
give every thread a band, each takes a group of the wide channels instead, and their projections are summed.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depth_ops.cpu import bridge, planning
from depth_ops.cpu.activations import CODES, IDENTITY, clamp
from depth_ops.cpu.maps import clear, lattice, line, share, skewed
from depth_ops.cpu.products import PANEL, multiply, pack
from depth_ops.cpu.tiles import (
    HALF,
    HALF_ROWS,
    LANES,
    ROWS,
    Rows,
    fma,
    leaf,
    load,
    routine,
    scratch,
    select,
    shape,
    spaced,
    stack,
    store,
    zeros,
)
from depth_ops.layers import Layer


class Plan(NamedTuple):
    stride: int
    expand_activation: int
    filter_activation: int
    project_activation: int
    bands: int


def block(x: Float[Array, "b h w c"], layers: Sequence[Layer], residual: Array) -> Float[Array, "b y x o"]:
    expands, nothing = len(layers) == 3, Layer(jnp.zeros((1, 1, 0, 0), x.dtype), jnp.zeros(0, x.dtype))
    expand, depthwise, project = layers if expands else (nothing, *layers)
    (batch, height, width, channels), size, stride = x.shape, len(depthwise.kernel), depthwise.stride
    (_, rows, columns, hidden), features = depthwise.output_shape(x.shape), project.kernel.shape[-1]

    def cost(rows: int, panels: int) -> tuple[float, float]:
        inputs, outputs = min((rows - 1) * stride + size, height) * width, rows * columns
        expansion = (inputs + planning.FETCH) * (channels + 4) if expands else 4 * inputs
        work = panels * LANES * (expansion + outputs * size**2 + (outputs + planning.FETCH) * features)
        summing = 30 * outputs * features * (panels * LANES < hidden)
        return work + summing, inputs * (channels * expands + LANES) + outputs * panels * LANES

    bands, groups = planning.split(batch, rows, -(-hidden // LANES), cost)
    last = CODES[project.activation] if groups == 1 else IDENTITY
    plan = Plan(stride, CODES[expand.activation], CODES[depthwise.activation], last, bands)
    weights = (
        expand.kernel[0, 0],
        expand.bias,
        depthwise.kernel[:, :, 0],
        depthwise.bias,
        project.kernel[0, 0],
        project.bias,
    )
    out = groups, batch, rows, columns, features
    parts = bridge.launch(_band, x, *weights, residual, out=out, plan=plan, items=batch * bands * groups)
    return parts[0] if groups == 1 else project.activation(functools.reduce(jnp.add, jnp.unstack(parts)))


@routine
def _band(
    item: int,
    x: Float[np.ndarray, "b h w c"],
    expand: Float[np.ndarray, "c e"],
    expand_bias: Float[np.ndarray, " e"],
    filters: Float[np.ndarray, "k k e"],
    filter_bias: Float[np.ndarray, " e"],
    project: Float[np.ndarray, "e o"],
    project_bias: Float[np.ndarray, " o"],
    residual: Float[np.ndarray, " n"],
    out: Float[np.ndarray, "groups b y x o"],
    plan: Plan,
) -> None:
    (_, height, width, channels), (size, _, hidden), stride = x.shape, filters.shape, plan.stride
    groups, batch, out_height, out_width, features = out.shape
    image, group = item // (plan.bands * groups), item % groups
    top, bottom = share(item // groups % plan.bands, plan.bands, out_height, 1)
    low, high = share(group, groups, hidden, LANES)

    # `wide` holds the band's inputs, inside a border of zeros.
    above, span, pitch = top * stride - size // 2, (bottom - top - 1) * stride + size, (width + size - 1) * LANES
    first, last = max(above, 0), min(above + span, height)
    wide = scratch(span * pitch)
    clear(wide, 0, len(wide))
    inside = Rows(
        wide[(first - above) * pitch + size // 2 * LANES :], lattice((1, last - first, width), (0, pitch, LANES))
    )
    corners = Rows(wide, lattice((1, bottom - top, out_width), (0, stride * pitch, stride * LANES)))
    taps = lattice((1, size, size), (0, pitch, LANES))
    source = Rows(x.ravel()[(image * height + first) * width * channels :], line(len(inside.starts), channels))
    count, step = len(corners.starts), skewed(high - low)
    filtered, nothing = Rows(scratch(count * step), line(count, step)), Rows(wide[:0], taps)
    columns, weights = line(max(channels, high - low), 1), filters.reshape(size * size, hidden)

    for left in range(low, high, LANES):
        right = min(left + LANES, high)
        if expand.size:
            multiply(
                source, columns, expand[:, left:right], expand_bias[left:], nothing, inside, plan.expand_activation
            )
        else:
            _copy_panel(source, left, right - left, inside)
        _filter(corners, taps, weights[:, left:right], filter_bias[left:], filtered, left - low, plan.filter_activation)

    start, pixels = (image * out_height + top) * out_width * features, line(count, features)
    shortcut, bias = (nothing, nothing.data) if group else (Rows(residual[start:], pixels), project_bias)
    target = Rows(out[group].ravel()[start:], pixels)
    multiply(filtered, columns, project[low:high, :features], bias, shortcut, target, plan.project_activation)


@leaf
def _copy_panel(source: Rows, left: int, count: int, target: Rows) -> None:
    tile = zeros(4, LANES)
    for first in range(0, len(target.starts), 4):
        store(load(tile, select(tile, source, first), left, count), select(tile, target, first), 0, LANES)


@leaf
def _filter(
    corners: Rows, taps: np.ndarray, weights: np.ndarray, bias: np.ndarray, out: Rows, left: int, activation: int
) -> None:
    """The depthwise convolution of one panel."""
    panel = stack(PANEL)
    pack(weights, bias, panel)
    if weights.shape[1] <= HALF:
        _filter_tiles(zeros(HALF_ROWS, HALF), corners, taps, panel, out, left, activation)
    else:
        _filter_tiles(zeros(ROWS, LANES), corners, taps, panel, out, left, activation)


@leaf
def _filter_tiles(
    tile: Any, corners: Rows, taps: np.ndarray, panel: np.ndarray, out: Rows, left: int, activation: int
) -> None:
    height, lanes = shape(tile)
    factors = spaced(tile, panel, lanes, 0)
    for first in range(0, len(out.starts), height):
        rows, sums = select(tile, corners, first), load(tile, factors, -lanes, lanes)
        for tap in range(len(taps)):
            sums = fma(load(tile, rows, taps[tap], lanes), load(tile, factors, tap * lanes, lanes), sums)
        store(clamp(sums, activation), select(tile, out, first), left, lanes)
