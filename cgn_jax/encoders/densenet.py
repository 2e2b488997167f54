"""DenseNet (Huang et al., 2017)."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp

from cgn_jax.blocks import ConvNorm, Map, kernel_init
from cgn_jax.encoders.base import Encoder, Pyramid
from depth_ops import BatchNorm, Block, Conv, max_pool


class DenseLayer(Block):
    growth: int

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        x = nn.relu(BatchNorm(kernels=self.kernels, name="norm")(x, train=train))
        x = ConvNorm(4 * self.growth, kernels=self.kernels, name="narrow")(x, train=train)
        return Conv(self.growth, 3, kernel_init=kernel_init, kernels=self.kernels, name="grow")(x)


class Transition(Block):
    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        x = nn.relu(BatchNorm(kernels=self.kernels, name="norm")(x, train=train))
        x = Conv(x.shape[-1] // 2, kernel_init=kernel_init, kernels=self.kernels, name="narrow")(x)
        return nn.avg_pool(x, (2, 2), (2, 2))


class DenseNet(Encoder):
    """`layers` counts each dense block's layers, which add `growth` channels apiece. The default is DenseNet-161."""

    layers: Sequence[int] = (6, 12, 36, 24)
    growth: int = 48

    @nn.compact
    def __call__(self, image: Map, *, train: bool) -> Pyramid:
        stem = ConvNorm(2 * self.growth, 7, 2, kernels=self.kernels, name="stem")
        maps = {2: stem(self.standardize(image), train=train)}
        x = max_pool(maps[2], 3, 2)
        for block, layers in enumerate(self.layers, start=1):
            if block > 1:
                x = Transition(kernels=self.kernels, name=f"transition{block - 1}")(x, train=train)
            maps[2 << block] = x  # A block's input is its narrowest map.
            for index in range(1, layers + 1):
                layer = DenseLayer(self.growth, kernels=self.kernels, name=f"layer{block}_{index}")
                x = jnp.concatenate([x, layer(x, train=train)], axis=-1)
        maps[32] = nn.relu(BatchNorm(kernels=self.kernels, name="top")(x, train=train))
        return maps
