"""The gradient of a dense convolution's kernel: one matrix product, summed over the pixels."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from depth_ops.cpu import bridge, planning, winograd
from depth_ops.cpu.activations import IDENTITY
from depth_ops.cpu.maps import crop, lattice, share
from depth_ops.cpu.products import multiply
from depth_ops.cpu.target import HALF, ROWS, routine
from depth_ops.cpu.tiles import Rows
from depth_ops.layers import Layer

FEWEST_PATCHES = 48  # Fewer do not repay a gradient for each of Winograd's points.


class Plan(NamedTuple):
    size: int
    stride: int
    channels: int
    groups: int


class Margin(NamedTuple):
    planes: int


def kernel_gradient(x: Float[Array, "b *space c"], dy: Float[Array, "b *space o"], layer: Layer) -> Array:
    """Only the shape of the layer's kernel matters."""
    if x.ndim == 4:  # A map is a volume of one plane.
        volume = Layer(layer.kernel[:, :, None], layer.bias, stride=layer.stride)
        return kernel_gradient(x[:, :, :, None], dy[:, :, :, None], volume)[:, :, 0]
    size, _, reach, channels, features = layer.kernel.shape
    patches = dy.size // features // winograd.GROUP**2
    if winograd.suits(x, layer) and patches >= FEWEST_PATCHES and dy.shape[3] * features % HALF == 0:
        inputs, cotangents = winograd.transform(x, size, reach), winograd.transform(dy, size, 0)
        cotangents = cotangents.reshape(len(inputs), 1, -1, 1, dy.shape[3], features)
        points = _sum_products(inputs[:, None, :, None], cotangents, Plan(1, 1, channels, 1), reach)
        g = winograd.matrices(size)[1].astype(np.float32)
        return (np.kron(g, g).T @ points.reshape(len(points), -1)).reshape(layer.kernel.shape)
    (batch, height, width, planes, _), skew = x.shape, 16 * (channels % 64 == 0)  # So that pixels evict no others.
    shape = batch, height + size - 1, width + size - 1, (planes + reach - 1) * channels + skew
    padded = (
        x.reshape(shape)
        if math.prod(shape) == x.size
        else bridge.launch(_pad, x, out=shape, plan=Margin(reach // 2), items=batch)
    )
    return _sum_products(padded[None], dy[None], Plan(size, layer.stride, channels, 1), reach).reshape(
        layer.kernel.shape
    )


def gram(x: Float[Array, "b h w c"]) -> Float[Array, "c c"]:
    rows = x.reshape(1, -1, 1, *x.shape[2:])
    return _sum_products(rows, rows[..., None, :], Plan(1, 1, x.shape[-1], 1), 1)[0]


def _sum_products(x: Array, dy: Array, plan: Plan, reach: int) -> Array:
    """One gradient for each entry of the first axis."""
    depth, features, (count, batch, rows) = plan.size**2 * reach * plan.channels, dy.shape[-1], dy.shape[:3]
    bands, groups = planning.split_product(math.prod(dy.shape[1:-1]), depth, features) if count == 1 else (1, 1)
    out = min(bands, batch * rows), count, depth, features
    plan = plan._replace(groups=groups)
    return bridge.total(bridge.launch(_band, x, dy, out=out, plan=plan, items=out[0] * count * groups))


@routine
def _pad(image: int, x: Float[np.ndarray, "b h w z c"], out: Float[np.ndarray, "b H W n"], plan: Margin) -> None:
    (_, height, width, planes, channels), margin = x.shape, (out.shape[1] - x.shape[1]) // 2
    crop(x[image].reshape(height, width, planes * channels), (-margin, -margin, -plan.planes * channels), out[image])


@routine
def _band(
    item: int,
    x: Float[np.ndarray, "n b h w z*c"],
    dy: Float[np.ndarray, "n b y x z o"],
    out: Float[np.ndarray, "bands n taps*c o"],
    plan: Plan,
) -> None:
    """A band of the batch's rows, and a group of the kernel's."""
    (count, batch, rows, columns, planes, features), (height, width, length) = dy.shape, x.shape[2:]
    band, entry, depth = item // (count * plan.groups), item // plan.groups % count, out.shape[2]
    top, bottom = share(band, len(out), batch * rows, 1)
    low, high = share(item % plan.groups, plan.groups, depth, ROWS)
    corners = lattice((bottom - top, columns, planes), (0, plan.stride * length, plan.channels))
    for row in range(top, bottom):
        first = (row // rows * height + row % rows * plan.stride) * width * length
        for pixel in range((row - top) * columns * planes, (row - top + 1) * columns * planes):
            corners[pixel] += first
    patch = lattice((plan.size, plan.size, depth // plan.size**2), (width * length, length, 1))
    source, target = (
        x[entry].ravel(),
        Rows(out[band, entry].ravel(), lattice((1, 1, depth), (0, 0, features))[low:high]),
    )
    matrix = dy[entry].reshape(-1, features)[top * columns * planes : bottom * columns * planes, :features]
    multiply(Rows(source, patch[low:high]), corners, matrix, source[:0], Rows(source[:0], patch), target, IDENTITY)
