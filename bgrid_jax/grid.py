"""Splat and slice (the paper's equations 2 and 4).

Pixel (y, x) with guide value g in [0, 1] lies at (y / s, x / s, 255 g / r) in a grid of spatial step s and range
step r, the latter in 8-bit levels. In the same mode, each of the two functions is the other's transpose.
"""

import itertools
import math
from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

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
    shares = (weights[..., None] * values).reshape(cells.size, -1)
    return jax.ops.segment_sum(shares, cells.ravel(), math.prod(shape)).reshape(*shape, -1)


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
    return jnp.sum(weights[..., None] * jnp.reshape(grid, (-1, grid.shape[-1]))[cells], axis=0)


def grid_shape(size: tuple[int, ...], spatial_step: int, range_step: int) -> tuple[int, int, int]:
    height, width = size
    return math.ceil(height / spatial_step), math.ceil(width / spatial_step), math.ceil(256 / range_step)


def _neighbours(
    guide: Float[Array, "h w"], spatial_step: int, range_step: int, mode: Mode
) -> tuple[Int[Array, "n h w"], Float[Array, "n h w"]]:
    """The flat indices of the cells that each pixel touches, and its weights on them."""
    if mode not in ("nearest", "trilinear"):
        raise ValueError(f"mode is {mode!r}; expected 'nearest' or 'trilinear'.")
    shape = grid_shape(guide.shape, spatial_step, range_step)
    levels = 255 * jnp.asarray(guide, jnp.float32)
    position = jnp.stack([*(jnp.indices(guide.shape) / spatial_step), levels / range_step], axis=-1)
    position = jnp.clip(position, 0, jnp.array(shape) - 1)
    if mode == "nearest":
        # A tie goes up, even if dividing an 8-bit level by 255 left it a hair short.
        corners, weights = jnp.floor(position + (0.5 + 1e-5))[None], jnp.ones((1, *guide.shape), jnp.float32)
    else:
        corners = jnp.floor(position) + (far := jnp.array(list(itertools.product((0, 1), repeat=3)))[:, None, None])
        fraction = position - jnp.floor(position)
        weights = jnp.where(far, fraction, 1 - fraction).prod(-1)
    return jnp.ravel_multi_index(jnp.unstack(corners.astype(int), axis=-1), shape, mode="clip"), weights
