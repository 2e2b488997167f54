"""The bilateral grid of Sharma et al.'s 3DBG-UNet, as pure functions."""

from bgrid_jax.grid import slice_grid, splat

__all__ = ["slice_grid", "splat"]
