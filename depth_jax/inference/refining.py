"""Lifts coarse depth to a photo's resolution through the bilateral grid, so that its edges follow the photo's."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from bgrid_jax import slice_grid, splat
from depth_jax import runtime
from depth_jax.images import Depth, Pixels, resize_prediction
from depth_ops.windows import shifts

CELL = 6.0  # A cell's side, in pixels of the coarse map. Larger ones sharpen more, but begin to cost accuracy.
RANGE_STEP = 16
STRIP_PIXELS = 1 << 20  # Slicing takes the photo in strips, so that memory stays flat.


def refine(coarse: Depth, photo: Pixels) -> Depth:
    """A grid for each colour holds log depth. Pixels near each other and alike in that colour pool their depths."""
    height, width, _ = photo.shape
    enlargement = math.sqrt(height * width / coarse.size)
    stride = max(int(enlargement), 1)  # Finer than this, the coarse map has nothing to add.
    small_step = max(round(CELL * enlargement / stride), 1)
    log_depth = resize_prediction(np.log(coarse), (height, width))
    pool, read = _compiled()
    grids = np.asarray(pool(log_depth[::stride, ::stride], photo[::stride, ::stride], small_step))
    step = small_step * stride
    cells = max(STRIP_PIXELS // (width * step), 1)
    for cell in range(0, grids.shape[1], cells):
        # One more row of pixels brings in the next row of cells.
        rows, given = slice(cell * step, (cell + cells) * step), slice(cell * step, (cell + cells) * step + 1)
        strip = read(grids[:, cell : cell + cells + 1], log_depth[given], photo[given], step)
        log_depth[rows] = np.asarray(strip)[: cells * step]
    return np.exp(log_depth, out=log_depth)


@functools.cache
def _compiled() -> tuple:
    return runtime.jit(_pool, static_argnums=2), runtime.jit(_read, static_argnums=3)


def _pool(log_depth: Float[Array, "h w"], photo: UInt8[Array, "h w 3"], step: int) -> Float[Array, "3 y x z 2"]:
    values = jnp.stack([log_depth, jnp.ones_like(log_depth)], axis=-1)
    grids = jax.vmap(lambda guide: splat(values, guide, step, RANGE_STEP), in_axes=-1)(photo / 255)
    for axis in (1, 2, 3):
        before, _, after = shifts(grids, axis, 3)
        grids = (before + 2 * grids + after) / 4
    return grids


def _read(grids: Float[Array, "3 y x z 2"], log_depth: Array, photo: Array, step: int) -> Float[Array, "h w"]:
    read = jax.vmap(lambda grid, guide: slice_grid(grid, guide, step, RANGE_STEP), in_axes=(0, -1))
    total, weight = jnp.unstack(read(grids, photo / 255), axis=-1)
    # A colour that the grid never saw keeps its own depth.
    return ((total + 1e-3 * log_depth) / (weight + 1e-3)).mean(0)
