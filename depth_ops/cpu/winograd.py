"""A dense convolution at stride 1, by minimal filtering over rows and columns (Lavin and Gray, 2016).

A patch of 4x4 outputs takes 36 products where 3x3 taps would take 144, or 64 where 5x5 would take 400. With d its
inputs and g the kernel it is A' (B' d B * G g G') A, and the middle is one matrix product for each of those points.
A volume's third axis is convolved directly, within those products. Kernels are transformed as they are needed, since
that costs less than reading four times as many weights from memory.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from depth_ops.cpu import bridge, planning
from depth_ops.cpu.activations import CODES, GELU, IDENTITY, clamp
from depth_ops.cpu.maps import clear, crop, lattice, line, share, skewed
from depth_ops.cpu.products import multiply_panel, panel_lanes, rows_from
from depth_ops.cpu.target import HALF, LANES, leaf, routine
from depth_ops.cpu.tiles import Rows, load, mixer, scratch, shape, spaced, stack, store, zeros
from depth_ops.layers import Layer

SIZES, GROUP = (3, 5), 4
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # Evaluating at these keeps float32's error near 1e-6.
DEPTH = 48  # The most channels whose kernels are transformed at once.
BETWEEN = 64 * HALF
PATCH = GROUP * GROUP * HALF


class Plan(NamedTuple):
    activation: int
    bands: int
    strips: int  # Side by side in a band.
    groups: int


def suits(x: Array, layer: Layer) -> bool:
    """Whether there are enough patches and channels to repay the transforms."""
    (_, height, width, planes, channels), (size, _, reach, _, features) = x.shape, layer.kernel.shape
    patches = -(-height // GROUP) * -(-width // GROUP) * planes
    is_possible = layer.stride == 1 and size in SIZES and CODES[layer.activation] != GELU
    return is_possible and patches >= 10 and reach * channels >= 12 and features >= 8


def convolve(x: Float[Array, "b h w z c"], layer: Layer, residual: Array) -> Float[Array, "b h w z o"]:
    (batch, height, width, planes, channels), (size, _, reach, _, features) = x.shape, layer.kernel.shape
    down, across, points = -(-height // GROUP), -(-width // GROUP), (GROUP + size - 1) ** 2

    def floats(rows: int, columns: int) -> int:
        return points * rows * columns * planes * (channels + min(features, LANES))

    strips = min(-(-floats(1, across) // (2 * planning.CACHE)), across)

    def cost(rows: int, panels: int) -> tuple[float, float]:
        columns, lanes = -(-across // strips), min(panels * LANES, max(features, HALF))
        count = rows * columns * planes
        return points * channels * ((count + 12) * reach * lanes + 20 * count), floats(rows, columns)

    bands, groups = planning.split(batch * strips, down, -(-features // LANES), cost)
    plan = Plan(CODES[layer.activation], bands, strips, groups)
    items, out = batch * bands * strips * groups, (*x.shape[:-1], features)
    return bridge.launch(_block, x, layer.kernel, layer.bias, residual, out=out, plan=plan, items=items)


@routine
def _block(
    item: int,
    x: Float[np.ndarray, "b h w z c"],
    kernel: Float[np.ndarray, "k k kz c o"],
    bias: Float[np.ndarray, " o"],
    residual: Float[np.ndarray, " n"],
    out: Float[np.ndarray, "b h w z o"],
    plan: Plan,
) -> None:
    """A rectangle of one image's patches, and a group of its features."""
    (_, height, width, planes, channels), (size, _, reach, _, features) = x.shape, kernel.shape
    block, image = item // plan.groups, item // (plan.groups * plan.strips * plan.bands)
    top, bottom = share(block // plan.strips % plan.bands, plan.bands, height, GROUP)
    left, right = share(block % plan.strips, plan.strips, width, GROUP)
    rows, columns = -((top - bottom) // GROUP), -((left - right) // GROUP)
    low, high = share(item % plan.groups, plan.groups, features, LANES)
    side, depth = GROUP + size - 1, reach * channels

    # Each of `inputs`, `panels` and `products` has a matrix for every point, a step apart.
    length = -(-(planes + reach - 1) * channels // HALF) * HALF
    window = scratch(side * (GROUP * columns + size - 1) * length).reshape(side, -1, length)
    input_step = skewed(rows * columns * length)
    inputs = scratch(side * side * input_step)
    for row in range(rows):
        corner = top + GROUP * row - size // 2, left - size // 2, -(reach // 2) * channels
        crop(x[image].reshape(height, width, planes * channels), corner, window)
        _transform_inputs(window, inputs[row * columns * length :], input_step, False)

    chunk, lanes = -(-depth // -(-depth // DEPTH)), panel_lanes(high - low)
    starts, channel = lattice((1, rows * columns, planes), (0, length, channels)), line(depth, 1)
    panel_step, product_step = skewed((1 + chunk) * lanes), skewed(len(starts) * lanes)
    panels, products = scratch(side * side * panel_step), scratch(side * side * product_step)
    weights, places = kernel.reshape(size * size * depth, features), line(len(starts), lanes)
    for point in range(side * side):
        clear(panels, point * panel_step, lanes)  # Its bias.

    for first in range(low, high, LANES):
        count = min(high - first, LANES)
        for start in range(0, depth, chunk):
            stop = min(start + chunk, depth)
            _transform_kernel(kernel, start, stop, first, count, panels, panel_step, lanes)
            for point in range(side * side):
                # The points share out the prefetching of the next chunk's taps.
                ahead = point % (size * size) * depth + point // (size * size) * 2 + stop % depth
                coming = rows_from(weights, ahead, first if stop < depth else first + LANES)
                source, panel = Rows(inputs[point * input_step :], starts), panels[point * panel_step :]
                sums = Rows(products[point * product_step :], places)
                earlier = sums if start else Rows(products[:0], places)
                multiply_panel(source, channel[start:stop], panel, earlier, sums, 0, lanes, IDENTITY, coming)
        for patch in range(rows * columns):
            corner = image, top + GROUP * (patch // columns), left + GROUP * (patch % columns)
            points = products[patch * planes * lanes :]
            _write(points, side, product_step, lanes, bias, residual, out, corner, first, count, plan.activation)


def matrices(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """B', G and A', for a kernel of `size` taps."""

    def evaluating(terms: int) -> np.ndarray:
        """Evaluates a polynomial at the points, and lastly at infinity."""
        return np.vstack([np.vander(POINTS[: GROUP + size - 2], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluating(GROUP + size - 1)).T, evaluating(size), evaluating(GROUP).T


def _two_sided(mix: Any) -> Any:
    @leaf
    def transform(
        tile: Any,
        source: np.ndarray,
        start: int,
        down: int,
        right: int,
        count: int,
        out: np.ndarray,
        place: int,
        step: int,
    ) -> None:
        """Writes M s M' to `out`, its entries `step` apart. Those of s, of `count` lanes, lie `down` and `right`."""
        between, side = stack(BETWEEN), shape(tile)[0]
        for column in range(side):
            mixed = mix(load(tile, spaced(tile, source, start, down), column * right, count))
            store(mixed, spaced(mixed, between, 0, side * HALF), column * HALF, HALF)
        points = shape(mix(tile))[0]
        for row in range(points):
            mixed = mix(load(tile, spaced(tile, between, 0, HALF), row * side * HALF, HALF))
            store(mixed, spaced(mixed, out, place, step), row * points * step, HALF)

    return transform


_by_b, _by_g, _by_a = (_two_sided(mixer(kind)) for kind in zip(*map(matrices, SIZES), strict=True))


def _a_of_patch(size: int) -> np.ndarray:
    """A, for outputs that lie in the middle of their patch's inputs."""
    return np.pad(matrices(size)[2].T, [(0, 0), (size // 2, size // 2)])


_from_outputs = _two_sided(mixer([_a_of_patch(size) for size in SIZES]))


class Transform(NamedTuple):
    size: int
    reach: int


def transform(x: Float[Array, "b h w z c"], size: int, reach: int) -> Float[Array, "points patches n"]:
    """B' d B for a kernel of `reach` planes, whose margins it adds. With a reach of 0, A d A' of a cotangent."""
    batch, height, width, planes, channels = x.shape
    length = -(-(planes + max(reach - 1, 0)) * channels // HALF) * HALF
    rows, length = batch * -(-height // GROUP), length | 16 if reach else length
    out = (GROUP + size - 1) ** 2, rows * -(-width // GROUP), length
    return bridge.launch(_transform_row, x, out=out, plan=Transform(size, reach), items=rows)


@routine
def _transform_row(
    item: int, x: Float[np.ndarray, "b h w z c"], out: Float[np.ndarray, "points patches n"], plan: Transform
) -> None:
    (_, height, width, planes, channels), (_, patches, length), size = x.shape, out.shape, plan.size
    rows, columns, side = -(-height // GROUP), -(-width // GROUP), GROUP + size - 1
    window = scratch(side * (GROUP * columns + size - 1) * length).reshape(side, -1, length)
    corner = GROUP * (item % rows) - size // 2, -(size // 2), -(plan.reach // 2) * channels
    crop(x[item // rows].reshape(height, width, planes * channels), corner, window)
    _transform_inputs(window, out.ravel()[item * columns * length :], patches * length, not plan.reach)


@leaf
def _transform_inputs(window: np.ndarray, out: np.ndarray, step: int, are_outputs: bool) -> None:
    side, width, length = window.shape
    for column in range(1 + (width - side) // GROUP):
        for lane in range(0, length, HALF):
            start, place = GROUP * column * length + lane, column * length + lane
            if are_outputs and side == 6:
                _from_outputs(zeros(6, HALF), window, start, width * length, length, HALF, out, place, step)
            elif are_outputs:
                _from_outputs(zeros(8, HALF), window, start, width * length, length, HALF, out, place, step)
            elif side == 6:
                _by_b(zeros(6, HALF), window, start, width * length, length, HALF, out, place, step)
            else:
                _by_b(zeros(8, HALF), window, start, width * length, length, HALF, out, place, step)


@leaf
def _transform_kernel(
    kernel: np.ndarray, top: int, bottom: int, left: int, count: int, panels: np.ndarray, step: int, lanes: int
) -> None:
    size, right, features = len(kernel), kernel.strides[1] // 4, kernel.shape[-1]
    for k in range(top, bottom):
        for lane in range(0, lanes, HALF):
            start, place = k * features + left + lane, (1 + k - top) * lanes + lane
            if size == 3:
                _by_g(zeros(3, HALF), kernel, start, size * right, right, count - lane, panels, place, step)
            else:
                _by_g(zeros(5, HALF), kernel, start, size * right, right, count - lane, panels, place, step)


@leaf
def _write(
    products: np.ndarray,
    side: int,
    step: int,
    lanes: int,
    bias: np.ndarray,
    residual: np.ndarray,
    out: np.ndarray,
    corner: tuple[int, int, int],
    first: int,
    count: int,
    activation: int,
) -> None:
    """Finishes `count` features of one patch, in every plane."""
    (_, height, width, planes, features), (image, top, left) = out.shape, corner
    patch, pixel = stack(PATCH), zeros(1, HALF)
    for plane in range(planes):
        for lane in range(0, count, HALF):
            start = plane * lanes + lane
            if side == 6:
                _by_a(zeros(6, HALF), products, start, side * step, step, HALF, patch, 0, HALF)
            else:
                _by_a(zeros(8, HALF), products, start, side * step, step, HALF, patch, 0, HALF)
            shift = load(pixel, spaced(pixel, bias, first, 0), lane, count - lane)
            for row in range(min(GROUP, height - top)):
                for column in range(min(GROUP, width - left)):
                    place = (((image * height + top + row) * width + left + column) * planes + plane) * features + first
                    value = shift + load(pixel, spaced(pixel, patch, 0, 0), (GROUP * row + column) * HALF, HALF)
                    if len(residual):
                        value = value + load(pixel, spaced(pixel, residual, place, 0), lane, count - lane)
                    store(clamp(value, activation), spaced(pixel, out, place, 0), lane, count - lane)
