"""The other ways from stride 16 to stride 2, which the paper's Table 5 sets against CSR."""

import math

import flax.linen as nn
import jax.numpy as jnp

from cgn_jax.blocks import ConvNorm, Map, Separable, Upsampler, kernel_init, shuffle
from depth_ops import enlarge

FACTOR = 8


class Bilinear(Upsampler):
    """One separable convolution, then bilinear enlargement."""

    features: int = 16

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        return enlarge(Separable(self.features, kernels=self.kernels, name="narrow")(x, train=train), FACTOR)


class SubPixel(Upsampler):
    """Sub-pixel convolution (Shi et al., 2016): one 8x stage, or three 2x stages that keep the width."""

    features: int = 16
    hidden: int = 1216
    sequential: bool = False

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        if not self.sequential:
            return shuffle(self.make_branch(self.hidden, self.features * FACTOR**2, "stage0")(x, train=train), FACTOR)
        for stage in range(int(math.log2(FACTOR))):
            x = shuffle(self.make_branch(self.hidden, 4 * x.shape[-1], f"stage{stage}")(x, train=train), 2)
        return ConvNorm(self.features, kernels=self.kernels, name="narrow")(x, train=train)


class Unpack(Upsampler):
    """PackNet's unpacking (Guizilini et al., 2020). One 8x stage, or three 2x stages that narrow."""

    features: int = 16
    hidden: int = 1024
    sequential: bool = False

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        planes, stages = 8, [(self.hidden, self.features, FACTOR)]
        if self.sequential:
            stages = [(self.hidden // less, more * self.features, 2) for less, more in ((1, 4), (4, 2), (24, 1))]
        for stage, (hidden, features, factor) in enumerate(stages):
            x = self.make_branch(hidden, features * factor**2 // planes, f"stage{stage}")(x, train=train)
            # The channels become the depth of a volume, which a 3D convolution multiplies.
            volume = nn.Conv(planes, (3, 3, 3), kernel_init=kernel_init, dtype=x.dtype, name=f"volume{stage}")(
                x[..., None]
            )
            x = shuffle(jnp.swapaxes(volume, -1, -2).reshape(*x.shape[:3], -1), factor)
        return x
