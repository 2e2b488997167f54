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
from depth_ops.cpu.target import HALF, HALF_ROWS, LANES, ROWS, leaf, routine
from depth_ops.cpu.tiles import Rows, fma, load, scratch, select, shape, spaced, stack, store, zeros
from depth_ops.layers import Joined, Layer, whole


class Plan(NamedTuple):
    stride: int
    expand_activation: int
    filter_activation: int
    project_activation: int
    bands: int


def block(x: Float[Array, "b h w c"] | Joined, layers: Sequence[Layer], residual: Array) -> Float[Array, "b y x o"]:
    expands, nothing = len(layers) == 3, Layer(jnp.zeros((1, 1, 0, 0)), jnp.zeros(0))
    expand, depthwise, project = layers if expands else (nothing, *layers)
    (batch, height, width, channels), size, stride = x.shape, len(depthwise.kernel), depthwise.stride
    (_, rows, columns, hidden), features = depthwise.output_shape(x.shape), project.kernel.shape[-1]
    parts = x.parts if isinstance(x, Joined) and len(x.parts) <= 3 and not expands else (whole(x),)
    parts += (parts[0][..., :0],) * (3 - len(parts))

    def cost(rows: int, panels: int) -> tuple[float, float]:
        inputs, outputs = min((rows - 1) * stride + size, height) * width, rows * columns
        expansion = (inputs + planning.FETCH) * (channels + 4) if expands else 4 * inputs
        work = panels * LANES * (expansion + outputs * size**2 + (outputs + planning.FETCH) * features)
        summing = 30 * outputs * features * (panels * LANES < hidden)
        return work + summing, inputs * (channels * expands + LANES) + outputs * panels * LANES

    bands, groups = planning.split(batch, rows, -(-hidden // LANES), cost)
    last = CODES[project.activation] if groups == 1 else IDENTITY
    plan = Plan(stride, CODES[expand.activation], CODES[depthwise.activation], last, bands)
    weights = [part for layer in (expand, depthwise, project) for part in (layer.kernel, layer.bias)]
    out = groups, batch, rows, columns, features
    sums = bridge.launch(_band, *parts, *weights, residual, out=out, plan=plan, items=batch * bands * groups)
    return sums[0] if groups == 1 else project.activation(functools.reduce(jnp.add, jnp.unstack(sums)))


@routine
def _band(
    item: int,
    x: Float[np.ndarray, "b h w c"],
    second: Float[np.ndarray, "b h w d"],
    third: Float[np.ndarray, "b h w f"],
    expand: Float[np.ndarray, "1 1 c e"],
    expand_bias: Float[np.ndarray, " e"],
    filters: Float[np.ndarray, "k k 1 e"],
    filter_bias: Float[np.ndarray, " e"],
    project: Float[np.ndarray, "1 1 e o"],
    project_bias: Float[np.ndarray, " o"],
    residual: Float[np.ndarray, " n"],
    out: Float[np.ndarray, "groups b y x o"],
    plan: Plan,
) -> None:
    """A band of one image, and a group of its wide channels. With no expansion, those are the three maps' in turn."""
    (_, height, width, channels), (size, _, _, hidden), stride = x.shape, filters.shape, plan.stride
    groups, _, out_height, out_width, features = out.shape
    image, group = item // (plan.bands * groups), item % groups
    top, bottom = share(item // groups % plan.bands, plan.bands, out_height, 1)
    low, high = share(group, groups, hidden, LANES)

    # `wide` holds the band's inputs, inside a border of zeros.
    above, span, pitch = top * stride - size // 2, (bottom - top - 1) * stride + size, (width + size - 1) * LANES
    first, last = max(above, 0), min(above + span, height)
    wide = scratch(span * pitch)
    corner = (first - above) * pitch + size // 2 * LANES
    clear(wide, 0, corner)
    for row in range(last - first):
        end = corner + row * pitch + width * LANES
        clear(wide, end, pitch - width * LANES if first + row + 1 < last else len(wide) - end)
    inside = Rows(wide[corner:], lattice((1, last - first, width), (0, pitch, LANES)))
    corners = Rows(wide, lattice((1, bottom - top, out_width), (0, stride * pitch, stride * LANES)))
    taps = lattice((1, size, size), (0, pitch, LANES))
    source = Rows(x.ravel()[(image * height + first) * width * channels :], line(len(inside.starts), channels))
    count, step = len(corners.starts), skewed(high - low)
    filtered, nothing = Rows(scratch(count * step), line(count, step)), Rows(wide[:0], taps)
    columns, weights = line(max(channels, high - low), 1), filters.reshape(size * size, hidden)

    for left in range(low, high, LANES):
        right = min(left + LANES, high)
        if expand.size:
            panel = expand[0, 0, :, left:right]
            multiply(source, columns, panel, expand_bias[left:], nothing, inside, plan.expand_activation)
        else:
            _copy_panel((x, second, third), (image * height + first) * width, left, inside)
        _filter(corners, taps, weights[:, left:right], filter_bias[left:], filtered, left - low, plan.filter_activation)

    start, pixels = (image * out_height + top) * out_width * features, line(count, features)
    shortcut, bias = (nothing, nothing.data) if group else (Rows(residual[start:], pixels), project_bias)
    target = Rows(out[group].ravel()[start:], pixels)
    multiply(filtered, columns, project[0, 0, low:high, :features], bias, shortcut, target, plan.project_activation)


@leaf
def _copy_panel(maps: tuple[np.ndarray, ...], start: int, left: int, target: Rows) -> None:
    """Copies the channels from `left` on, of the pixels from `start` on. Past the last channel they are zero."""
    pixel = zeros(1, LANES)
    for part in maps:
        channels, lane, channel = part.shape[-1], max(-left, 0), max(left, 0)
        if lane < LANES and channel < channels:
            for index in range(len(target.starts)):
                values = load(pixel, spaced(pixel, part, (start + index) * channels, 0), channel, channels - channel)
                store(values, select(pixel, target, index), lane, LANES - lane)
        left -= channels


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
