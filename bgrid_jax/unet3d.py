"""3DBG-UNet: lifts a photo into bilateral grids, runs a 3D U-Net on them, and slices out a geometry map."""

import functools
from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from bgrid_jax.grid import Mode, slice_grid, splat
from bgrid_jax.layers import HEAD_BIAS, Depth, Grid, Image
from depth_ops import BatchNorm, Block, Conv, convolve_up, max_pool, upcast


class ConvUp(Block):
    """A 4x4x4 transposed convolution, which doubles each side."""

    features: int

    @nn.compact
    def __call__(self, x: Grid) -> Grid:
        kernel = self.param("kernel", nn.initializers.he_normal(), (4, 4, 4, self.features, x.shape[-1]))
        bias = self.param("bias", nn.initializers.zeros, self.features)
        return convolve_up(x, kernel, kernels=self.kernels) + bias.astype(x.dtype)


class Block3D(Block):
    """Twice: convolution, ReLU and BatchNorm, in the paper's order."""

    features: int

    @nn.compact
    def __call__(self, x: Grid, *, train: bool) -> Grid:
        for index in (1, 2):
            x = Conv(self.features, 5, bias=0.0, activation=nn.relu, kernels=self.kernels, name=f"conv{index}")(x)
            x = BatchNorm(kernels=self.kernels, name=f"norm{index}")(x, train=train)
        return x


class UNet3D(Block):
    """From a grid of any size to one of `features` channels in [0, 1], in float32."""

    features: int
    widths: Sequence[int] = (8, 16, 32, 64)

    @nn.compact
    def __call__(self, grid: Grid, *, train: bool) -> Grid:
        _, rows, columns, planes, _ = grid.shape
        multiple = 2 ** (len(self.widths) - 1)
        x = jnp.pad(grid, ((0, 0), *((0, -side % multiple) for side in (rows, columns, planes)), (0, 0)))
        skips = []
        for level, width in enumerate(self.widths):
            x = Block3D(width, kernels=self.kernels, name=f"enc{level}")(max_pool(x, 2, 2) if level else x, train=train)
            skips.append(x)
        for level, width in reversed(list(enumerate(self.widths[:-1]))):
            x = jnp.concatenate([skips[level], ConvUp(width, kernels=self.kernels, name=f"up{level}")(x)], axis=-1)
            x = Block3D(width, kernels=self.kernels, name=f"dec{level}")(x, train=train)
        starts = {"kernel_init": nn.initializers.he_normal(), "bias_init": nn.initializers.constant(HEAD_BIAS)}
        head = nn.Dense(self.features, **starts, name="head")  # type: ignore[arg-type]
        return nn.sigmoid(head(upcast(x[:, :rows, :columns, :planes])))


class BGUNet(Block):
    """RGB in [0, 1], of any size, to depth up to `max_depth` metres.

    Each colour, or with "gray" their mean, is the value and the guide of a grid of its own. A cell holds the
    mean of its pixels, or with "homogeneous", their sum and their count.
    """

    widths: Sequence[int] = (8, 16, 32, 64)
    spatial_step: int = 4
    range_step: int = 8
    features: Literal["mean", "homogeneous"] = "mean"
    color: Literal["rgb", "gray"] = "rgb"
    slice: Mode = "trilinear"
    max_depth: float = 10.0
    dtype: jax.typing.DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, image: Image, *, train: bool) -> Depth:
        if image.ndim != 4 or image.shape[-1] != 3:
            raise ValueError(f"image has shape {image.shape}; expected (batch, height, width, 3).")
        for name, known in {"features": ("mean", "homogeneous"), "color": ("rgb", "gray")}.items():
            if getattr(self, name) not in known:
                raise ValueError(f"{name} is {getattr(self, name)!r}; expected one of {known}.")
        guides = image if self.color == "rgb" else image.mean(-1, keepdims=True)
        steps = self.spatial_step, self.range_step

        def lift(guide: jax.Array) -> jax.Array:
            cells = splat(jnp.stack([guide, jnp.ones_like(guide)], axis=-1), guide, *steps)
            if self.features == "homogeneous":
                return cells / self.spatial_step**2
            return cells[..., :1] / jnp.maximum(cells[..., 1:], 1)

        def read(grid: jax.Array, guide: jax.Array) -> jax.Array:
            return slice_grid(grid[..., None], guide, *steps, self.slice)[..., 0]

        per_color = functools.partial(jax.vmap, in_axes=-1, out_axes=-1)
        grids = jax.vmap(per_color(lift))(guides)
        grids = grids.reshape(*grids.shape[:4], -1).astype(self.dtype)
        grids = UNet3D(guides.shape[-1], self.widths, kernels=self.kernels, name="unet")(grids, train=train)
        maps = jnp.unstack(jax.vmap(jax.vmap(read, in_axes=-1))(grids, guides), axis=1)
        return self.max_depth / len(maps) * functools.reduce(jnp.add, maps)  # A CPU's `mean` is slow over so few.
