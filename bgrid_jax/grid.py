"""Splat and slice (the paper's equations 2 and 4).

Pixel (y, x) with guide value g in [0, 1] lies at (y / s, x / s, 255 g / r) in a grid of spatial step s and range
step r, the latter in 8-bit levels. In the same mode, each of the two functions is the other's transpose.
"""

import functools
import itertools
import math
from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from depth_ops import upcast

Mode = Literal["nearest", "trilinear"]


def splat(
    values: Float[Array, "h w c"],
    guide: Float[Array, "h w"],
    spatial_step: int = 4,
    range_step: int = 8,
    mode: Mode = "nearest",
) -> Float[Array, "gy gx gz c"]:
    """Sums each pixel's values into its cell, or with "trilinear", shares them among the eight around it."""
    chex.assert_shape(values, (*guide.shape, None))
    shape = grid_shape(guide.shape, spatial_step, range_step)
    cells, weights = _neighbours(guide, spatial_step, range_step, mode)
    shares = jnp.concatenate([weight[..., None] * values for weight in weights]).reshape(-1, values.shape[-1])
    return jax.ops.segment_sum(shares, jnp.concatenate(cells).ravel(), math.prod(shape)).reshape(*shape, -1)


def slice_grid(
    grid: Float[Array, "gy gx gz c"],
    guide: Float[Array, "h w"],
    spatial_step: int = 4,
    range_step: int = 8,
    mode: Mode = "trilinear",
) -> Float[Array, "h w c"]:
    """Reads the grid at each pixel's position."""
    chex.assert_shape(grid, (*grid_shape(guide.shape, spatial_step, range_step), None))
    cells, weights = _neighbours(guide, spatial_step, range_step, mode)
    rows = jnp.asarray(grid).reshape(-1, grid.shape[-1])
    terms = (rows.at[cell].get(mode="clip") * weight[..., None] for cell, weight in zip(cells, weights, strict=True))
    return functools.reduce(jnp.add, terms)


def grid_shape(size: tuple[int, ...], spatial_step: int, range_step: int) -> tuple[int, int, int]:
    height, width = size
    return math.ceil(height / spatial_step), math.ceil(width / spatial_step), math.ceil(256 / range_step)


def _neighbours(
    guide: Float[Array, "h w"], spatial_step: int, range_step: int, mode: Mode
) -> tuple[list[Int[Array, "h w"]], list[Float[Array, "h w"]]]:
    """The flat indices of the cells that each pixel touches, and its weights on them."""
    if mode not in ("nearest", "trilinear"):
        raise ValueError(f"mode is {mode!r}; expected 'nearest' or 'trilinear'.")
    shape = grid_shape(guide.shape, spatial_step, range_step)
    position = *(jnp.indices(guide.shape) / spatial_step), 255 * upcast(jnp.asarray(guide)) / range_step
    choices = [_along(jnp.clip(t, 0, side - 1), side, mode) for t, side in zip(position, shape, strict=True)]
    corners = [tuple(zip(*corner, strict=True)) for corner in itertools.product(*choices)]
    cells = [(y * shape[1] + x) * shape[2] + z for (y, x, z), _ in corners]
    return cells, [wy * wx * wz for _, (wy, wx, wz) in corners]


def _along(t: Array, side: int, mode: Mode) -> list[tuple[Array, Array]]:
    """The indices and weights along one axis."""
    if mode == "nearest":  # A tie goes up, even if dividing an 8-bit level by 255 left it a hair short.
        return [(jnp.floor(t + (0.5 + 1e-5)).astype(jnp.int32), jnp.ones_like(t))]
    low = jnp.floor(t).astype(jnp.int32)
    return [(low, 1 - (t - low)), (jnp.minimum(low + 1, side - 1), t - low)]
