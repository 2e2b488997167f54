"""The bilateral-grid U-Nets (Sharma, Sharma, Tushar and Panneer) as pure functions and Flax Linen modules.

Arrays are channels-last. Layers compute in the dtype of their input and keep float32 parameters.
"""

from bgrid_jax.fusion import BGESUNet
from bgrid_jax.grid import slice_grid, splat
from bgrid_jax.guides import GuideNet, Guides
from bgrid_jax.unet3d import BGUNet

__all__ = ["BGESUNet", "BGUNet", "GuideNet", "Guides", "slice_grid", "splat"]
