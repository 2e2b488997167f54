"""A dense convolution, in two dimensions or three, as one matrix product whose rows are read in place."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from depth_ops.cpu import activations, bridge, planning
from depth_ops.cpu.maps import crop, lattice, line, share
from depth_ops.cpu.products import DEPTH, multiply
from depth_ops.cpu.target import LANES, routine
from depth_ops.cpu.tiles import Rows, scratch
from depth_ops.layers import Layer


class Plan(NamedTuple):
    stride: int
    activation: int
    bands: int
    groups: int


def convolve(x: Float[Array, "b h w z c"], layer: Layer, residual: Array) -> Float[Array, "b y x z o"]:
    (batch, height, width, planes, channels), (*taps, _, features), stride = x.shape, layer.kernel.shape, layer.stride
    out = batch, -(-height // stride), -(-width // stride), planes, features
    depth, is_pointwise = math.prod(taps) * channels, math.prod(taps) == stride == 1
    if is_pointwise:  # Its bands may end at any pixel.
        x = x.reshape(1, -1, 1, 1, channels)
    shape = (*x.shape[:-1], features) if is_pointwise else out

    def cost(rows: int, panels: int) -> tuple[float, float]:
        pixels = rows * shape[2] * shape[3]
        floats = pixels * (min(channels * stride**2, DEPTH) + (panels * LANES if depth > DEPTH else 0))
        return (pixels + planning.FETCH) * depth * panels * LANES + planning.FETCH * pixels * channels, floats

    bands, groups = planning.split(shape[0], shape[1], -(-features // LANES), cost)
    plan, items = Plan(stride, activations.CODES[layer.activation], bands, groups), shape[0] * bands * groups
    y = bridge.launch(_band, x, layer.kernel, layer.bias, residual, out=shape, plan=plan, items=items)
    return y.reshape(out)


@routine
def _band(
    item: int,
    x: Float[np.ndarray, "b h w z c"],
    kernel: Float[np.ndarray, "k k kz c o"],
    bias: Float[np.ndarray, " o"],
    residual: Float[np.ndarray, " n"],
    out: Float[np.ndarray, "b y x z o"],
    plan: Plan,
) -> None:
    """A band of one image's rows, and a group of its features."""
    (_, height, width, planes, channels), (size, _, reach, _, features) = x.shape, kernel.shape
    image, stride = item // (plan.bands * plan.groups), plan.stride
    top, bottom = share(item // plan.groups % plan.bands, plan.bands, out.shape[1], 1)
    left, right = share(item % plan.groups, plan.groups, features, LANES)

    span, pitch, length = (bottom - top - 1) * stride + size, width + size - 1, (planes + reach - 1) * channels
    if size * reach == 1:
        window = x.ravel()[(image * height + top * stride) * width * length :]
    else:
        window = scratch(span * pitch * length)
        corner = top * stride - size // 2, -(size // 2), -(reach // 2) * channels
        crop(x[image].reshape(height, width, planes * channels), corner, window.reshape(span, pitch, length))
    corners = lattice((bottom - top, out.shape[2], planes), (stride * pitch * length, stride * length, channels))
    patch = lattice((size, size, reach * channels), (pitch * length, length, 1))

    start, pixels = (image * out.shape[1] + top) * out.shape[2] * planes * features + left, line(len(corners), features)
    weights, shortcut = kernel.reshape(len(patch), features)[:, left:right], Rows(residual[start:], pixels)
    multiply(
        Rows(window, corners), patch, weights, bias[left:], shortcut, Rows(out.ravel()[start:], pixels), plan.activation
    )
