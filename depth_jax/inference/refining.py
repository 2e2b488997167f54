"""Lifts coarse depth to a photo's resolution through the bilateral grid, so that its edges follow the photo's.

Nothing that is compiled depends on the photo's size: the grid has the coarse map's, and pixels read it in chunks.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, UInt8

from bgrid_jax import splat
from depth_jax import runtime
from depth_jax.io.images import Depth, Pixels, resize_prediction, resize_truth
from depth_ops.windows import shifts

CELL = 6  # A cell's side, in pixels of the coarse map. Larger ones sharpen more, but begin to cost accuracy.
RANGE_STEP = 16
CHUNK = 1 << 16  # Pixels.


def refine(coarse: Depth, photo: Pixels) -> Depth:
    """A grid for each colour holds log depth. Pixels near each other and alike in that colour pool their depths."""
    (height, width, _), (pool, read) = photo.shape, _compiled()
    grids = pool(np.log(coarse), resize_truth(np.ascontiguousarray(photo), coarse.shape))
    log_depth, colors = resize_prediction(np.log(coarse), (height, width)).ravel(), photo.reshape(-1, 3)
    shrink = np.float32(np.divide(coarse.shape, (height, width)))
    for start in range(0, len(colors), CHUNK):
        part, count = slice(start, start + CHUNK), min(CHUNK, len(colors) - start)
        given = np.resize(log_depth[part], CHUNK), np.resize(colors[part], (CHUNK, 3))
        log_depth[part] = np.asarray(read(grids, *given, start, width, shrink))[:count]
    return np.exp(log_depth, out=log_depth).reshape(height, width)


@functools.cache
def _compiled() -> tuple:
    return runtime.jit(_pool), runtime.jit(_read)


def _pool(log_depth: Float[Array, "h w"], photo: UInt8[Array, "h w 3"]) -> Float[Array, "3 y x z 2"]:
    values = jnp.stack([log_depth, jnp.ones_like(log_depth)], axis=-1)
    grids = jax.vmap(lambda guide: splat(values, guide, CELL, RANGE_STEP), in_axes=-1)(photo / 255)
    for axis in (1, 2, 3):
        before, _, after = shifts(grids, axis, 3)
        grids = (before + 2 * grids + after) / 4
    return grids


def _read(
    grids: Float[Array, "3 y x z 2"], log_depth: Array, colors: Array, start: Array, width: Array, shrink: Array
) -> Float[Array, " n"]:
    """For the photo's pixels from `start` on. `shrink` takes its rows and columns to the coarse map's."""
    pixels = jnp.divmod(start + jnp.arange(len(colors)), width)
    y, x = (((pixel + 0.5) * shrink[axis] - 0.5) / CELL for axis, pixel in enumerate(pixels))
    depths = []
    for grid, level in zip(grids, colors.T, strict=True):
        total, weight = (map_coordinates(grid[..., i], [y, x, level / RANGE_STEP], 1, "nearest") for i in (0, 1))
        # A colour that the grid never saw keeps its own depth.
        depths.append((total + 1e-3 * log_depth) / (weight + 1e-3))
    return functools.reduce(jnp.add, depths) / 3
