"""y = depthwise(activation(x * scale + shift)) and its sums, for training, with all their gradients in one more pass.

With a matrix for `scale`, each pass expands a band of x again, so neither the wide map nor its gradient is ever in
memory. An item is a band of one image, taken a panel of channels at a time. The stride must divide the sides.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depth_ops.cpu import bridge, planning
from depth_ops.cpu.activations import CODES, IDENTITY
from depth_ops.cpu.filters import Window, filter_gradient, filter_panel, window
from depth_ops.cpu.maps import copy, lattice, line, share, shifted
from depth_ops.cpu.norms import add_sums, apply_affine, pull_back, stacked
from depth_ops.cpu.products import multiply
from depth_ops.cpu.target import LANES, routine
from depth_ops.cpu.tiles import Rows, scratch
from depth_ops.layers import Activation


class Plan(NamedTuple):
    stride: int
    activation: int
    bands: int


def forward(
    x: Array, scale: Array | None, shift: Array | None, kernel: Array, activation: Activation, stride: int
) -> tuple:
    (batch, height, width, _), hidden = x.shape, kernel.shape[-1]
    weights, plan = _prepare(x, scale, shift, kernel, activation, stride)
    out = [(batch, height // stride, width // stride, hidden), (batch * plan.bands, 2, hidden)]
    y, sums = bridge.launch(_forward, x, *weights, out=out, plan=plan, items=batch * plan.bands)
    return y, bridge.total(sums)


def backward(
    x: Array,
    scale: Array | None,
    shift: Array | None,
    kernel: Array,
    y: Array,
    dy: Array,
    d_sums: Array,
    activation: Activation,
    stride: int,
) -> tuple:
    (expand, *weights), plan = _prepare(x, scale, shift, kernel, activation, stride)
    items = len(x) * plan.bands
    out = [x.shape, (items, *expand.shape), (items, 2, y.shape[-1]), (items, len(kernel) ** 2, y.shape[-1])]
    dx, *parts = bridge.launch(_backward, x, expand, *weights, y, dy, d_sums, out=out, plan=plan, items=items)
    d_expand, (d_shift, d_scale), d_kernel = map(bridge.total, parts)
    d_affine = (None, None) if scale is None else (d_expand if expand.size else d_scale, d_shift)
    return dx, *d_affine, d_kernel.reshape(kernel.shape)


def _prepare(
    x: Array, scale: Array | None, shift: Array | None, kernel: Array, activation: Activation, stride: int
) -> tuple[tuple[Array, ...], Plan]:
    """The expansion, which may be empty, a scale above a shift, and the kernel."""
    (batch, height, width, _), (size, _, _, hidden) = x.shape, kernel.shape
    expand, scale = (scale, None) if scale is not None and scale.ndim == 2 else (jnp.zeros((0, hidden)), scale)

    def cost(rows: int, _: int) -> tuple[float, float]:
        inputs, outputs = min((rows - 1) * stride + size, height) * width, rows * width // stride
        work = hidden * (inputs * (len(expand) + 8) + outputs * size**2)
        return work, inputs * (len(expand) + LANES)

    bands, _ = planning.split(batch, height // stride, 1, cost)
    return (expand, stacked(scale, shift, hidden), kernel), Plan(stride, CODES[activation], bands)


@routine
def _fill(
    wide: Window, x: Rows, columns: np.ndarray, expand: np.ndarray, affine: np.ndarray, left: int, activation: int
) -> None:
    nothing, right = Rows(x.data[:0], columns), min(left + LANES, affine.shape[1])
    if expand.size:
        multiply(x, columns, expand[:, left:right], affine[1, left:], nothing, wide.inside, activation)
    else:
        apply_affine(
            shifted(x, left), affine[0, left:right], affine[1, left:right], nothing, activation, wide.inside, LANES
        )


@routine
def _rows(x: np.ndarray, image: int, first: int, count: int) -> Rows:
    """`count` pixels of one image, from row `first` on."""
    _, height, width, channels = x.shape
    return Rows(x.ravel()[(image * height + first) * width * channels :], line(count, channels))


@routine
def _forward(
    item: int,
    x: Float[np.ndarray, "b h w c"],
    expand: Float[np.ndarray, "c e"],
    affine: Float[np.ndarray, "2 e"],
    kernel: Float[np.ndarray, "k k 1 e"],
    y: Float[np.ndarray, "b y x e"],
    sums: Float[np.ndarray, "items 2 e"],
    plan: Plan,
) -> None:
    (_, height, width, channels), (size, _, _, hidden), image = x.shape, kernel.shape, item // plan.bands
    top, bottom = share(item % plan.bands, plan.bands, y.shape[1], 1)
    wide, columns = window(height, width, size, plan.stride, top, bottom), line(channels, 1)
    source, target = (
        _rows(x, image, wide.first, len(wide.inside.starts)),
        _rows(y, image, top, len(wide.corners.starts)),
    )
    weights, sums[item] = kernel.reshape(size * size, hidden), 0
    for left in range(0, hidden, LANES):
        count, panel = min(hidden - left, LANES), shifted(target, left)
        _fill(wide, source, columns, expand, affine, left, plan.activation)
        filter_panel(wide.corners, wide.taps, weights[:, left : left + count], source.data[:0], panel, count, IDENTITY)
        add_sums(panel, panel, count, sums[item, :, left : left + count])


@routine
def _backward(
    item: int,
    x: Float[np.ndarray, "b h w c"],
    expand: Float[np.ndarray, "c e"],
    affine: Float[np.ndarray, "2 e"],
    kernel: Float[np.ndarray, "k k 1 e"],
    y: Float[np.ndarray, "b y x e"],
    dy: Float[np.ndarray, "b y x e"],
    d_sums: Float[np.ndarray, "2 e"],
    dx: Float[np.ndarray, "b h w c"],
    d_expand: Float[np.ndarray, "items c e"],
    sums: Float[np.ndarray, "items 2 e"],
    d_kernel: Float[np.ndarray, "items taps e"],
    plan: Plan,
) -> None:
    """An item owns its outputs' share of the kernel's gradient, and the stride x stride inputs under each."""
    (_, height, width, channels), (size, _, _, hidden), stride = x.shape, kernel.shape, plan.stride
    image, (top, bottom) = item // plan.bands, share(item % plan.bands, plan.bands, y.shape[1], 1)
    wide, reach = window(height, width, size, stride, top, bottom), (stride - 1 + size // 2) // stride
    around = window(y.shape[1], y.shape[2], 2 * reach + 1, 1, top, bottom)  # The cotangents that reach its inputs.
    source, columns = _rows(x, image, wide.first, len(wide.inside.starts)), line(max(channels, LANES), 1)
    outputs, given = [_rows(part, image, around.first, len(around.inside.starts)) for part in (y, dy)]
    owned, skipped = (bottom - top) * stride * width, (top * stride - wide.first) * width
    raw, target = _rows(x, image, top * stride, owned), _rows(dx, image, top * stride, owned)
    z, dz = Rows(wide.inside.data, wide.inside.starts[skipped:]), Rows(scratch(owned * LANES), line(owned, LANES))
    phase = Rows(dz.data, lattice((1, bottom - top, y.shape[2]), (0, stride * width * LANES, stride * LANES)))
    weights, taps, ends = _transposed(kernel, stride, reach, around.taps)
    gradient, nothing, sums[item] = Rows(d_expand[item].ravel(), line(channels, hidden)), Rows(dz.data[:0], taps), 0

    for left in range(0, hidden, LANES):
        right = min(left + LANES, hidden)
        _fill(wide, source, columns[:channels], expand, affine, left, plan.activation)
        gain, offset = d_sums[0, left:right], d_sums[1, left:right]
        apply_affine(shifted(outputs, left), gain, offset, shifted(given, left), IDENTITY, around.inside, LANES)
        centres = shifted(around.corners, around.taps[len(around.taps) // 2])
        filter_gradient(wide.corners, wide.taps, centres, d_kernel[item, :, left:right])
        for index in range(stride * stride):
            start, stop, out = (
                ends[index],
                ends[index + 1],
                shifted(phase, (index // stride * width + index % stride) * LANES),
            )
            filter_panel(
                around.corners, taps[start:stop], weights[start:stop, left:right], nothing.data, out, LANES, IDENTITY
            )
        scale, own = affine[0, left:right], sums[item, :, left:right]
        if not expand.size:
            pull_back(dz, z, shifted(raw, left), scale, plan.activation, shifted(target, left), own)
            continue
        pull_back(dz, z, z, scale, plan.activation, dz, own)
        matrix, inputs = dz.data.reshape(owned, LANES)[:, : right - left], Rows(raw.data, columns[:channels])
        multiply(inputs, raw.starts, matrix, nothing.data, nothing, shifted(gradient, left), IDENTITY)
        multiply(
            dz, columns, expand.T[left:right, :channels], nothing.data, target if left else nothing, target, IDENTITY
        )


@routine
def _transposed(kernel: np.ndarray, stride: int, reach: int, around: np.ndarray) -> tuple:
    """The transposed convolution, phase by phase of the stride: its weights, their taps, and where each phase ends."""
    (size, _, _, hidden), count = kernel.shape, 0
    weights, taps, ends = scratch(size * size * hidden), line(size * size, 0), line(stride * stride + 1, 0)
    for phase in range(stride * stride):
        row, column = phase // stride + size // 2, phase % stride + size // 2
        for i in range(row % stride, size, stride):
            for j in range(column % stride, size, stride):
                copy(kernel, (i * size + j) * hidden, weights, count * hidden, hidden)
                taps[count] = around[(reach + (row - i) // stride) * (2 * reach + 1) + reach + (column - j) // stride]
                count += 1
        ends[phase + 1] = count
    return weights.reshape(size * size, hidden), taps, ends
