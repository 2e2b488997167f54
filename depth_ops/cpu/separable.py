"""An inverted residual, or a separable convolution, whose wide maps never leave the cache.

An item expands and filters its band `LANES` channels at a time, then projects them all. Where a map is too small to
give every thread a band, each takes a group of the wide channels instead, and their projections are summed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depth_ops.cpu import bridge, planning
from depth_ops.cpu.activations import CODES, IDENTITY
from depth_ops.cpu.filters import filter_panel, window
from depth_ops.cpu.maps import line, share, shifted, skewed
from depth_ops.cpu.products import multiply
from depth_ops.cpu.target import LANES, leaf, routine
from depth_ops.cpu.tiles import Rows, load, scratch, select, spaced, store, zeros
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
    return sums[0] if groups == 1 else project.activation(bridge.total(sums))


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

    inside, corners, taps, first = window(height, width, size, stride, top, bottom)
    source = Rows(x.ravel()[(image * height + first) * width * channels :], line(len(inside.starts), channels))
    count, step = len(corners.starts), skewed(high - low)
    filtered, nothing = Rows(scratch(count * step), line(count, step)), Rows(inside.data[:0], taps)
    columns, weights = line(max(channels, high - low), 1), filters.reshape(size * size, hidden)

    for left in range(low, high, LANES):
        right = min(left + LANES, high)
        if expand.size:
            panel = expand[0, 0, :, left:right]
            multiply(source, columns, panel, expand_bias[left:], nothing, inside, plan.expand_activation)
        else:
            _copy_panel((x, second, third), (image * height + first) * width, left, inside)
        target = shifted(filtered, left - low)
        filter_panel(corners, taps, weights[:, left:right], filter_bias[left:], target, LANES, plan.filter_activation)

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
