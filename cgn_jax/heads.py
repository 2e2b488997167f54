"""Heads take a decoder's map at stride 2 to metres at full size, in float32."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cgn_jax.blocks import ConvNorm, Map
from depth_ops import Block, Conv, enlarge, upcast, upsample


class PaperHead(Block):
    """Nearest-neighbour enlargement, then a pointwise convolution, BatchNorm and ReLU."""

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Float[Array, "b 2h 2w"]:
        project = ConvNorm(1, kernels=self.kernels, name="project")
        if self.kernels == "plain":
            return project(upsample(upcast(x)), train=train)[..., 0]
        # Repeating pixels commutes with all three, so they can run on a quarter of the pixels.
        return upsample(project(upcast(x), train=train))[..., 0]


class LogHead(Block):
    """Predicts log depth and enlarges it bilinearly. It starts near e metres, and no ReLU can silence it."""

    GAIN = 0.3  # Log depth per unit of the convolution's output.

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Float[Array, "b 2h 2w"]:
        project = Conv(1, bias=0.0, kernel_init=nn.initializers.lecun_normal(), kernels=self.kernels, name="project")
        return jnp.exp(self.GAIN * enlarge(project(upcast(x)), 2)[..., 0] + 1)
