"""ResNet (He et al., 2016), with the stride on the 3x3 convolution as in torchvision and timm."""

import functools
from collections.abc import Sequence

import flax.linen as nn

from cgn_jax.blocks import ConvNorm, Map
from cgn_jax.encoders.base import Encoder, Pyramid
from depth_ops import Block, identity, max_pool


class Bottleneck(Block):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        layer = functools.partial(ConvNorm, kernels=self.kernels)
        y = layer(self.width, name="conv1")(x, train=train)
        y = layer(self.width, 3, self.stride, name="conv2")(y, train=train)
        if x.shape != (*y.shape[:3], 4 * self.width):
            x = layer(4 * self.width, 1, self.stride, identity, name="shortcut")(x, train=train)
        return layer(4 * self.width, name="conv3")(y, x, train=train)


class Basic(Block):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        layer = functools.partial(ConvNorm, self.width, kernels=self.kernels)
        y = layer(3, self.stride, name="conv1")(x, train=train)
        if x.shape != y.shape:
            x = layer(1, self.stride, identity, name="shortcut")(x, train=train)
        return layer(3, name="conv2")(y, x, train=train)


class ResNet(Encoder):
    """`blocks` counts each stage's blocks. The default is ResNet-50."""

    blocks: Sequence[int] = (3, 4, 6, 3)
    block: type[Basic | Bottleneck] = Bottleneck

    @nn.compact
    def __call__(self, image: Map, *, train: bool) -> Pyramid:
        maps = {2: ConvNorm(64, 7, 2, kernels=self.kernels, name="stem")(self.standardize(image), train=train)}
        x = max_pool(maps[2], 3, 2)
        for stage, blocks in enumerate(self.blocks):
            for index in range(blocks):
                stride = 2 if stage and not index else 1
                block = self.block(64 << stage, stride, kernels=self.kernels, name=f"block{stage + 1}_{index}")
                x = block(x, train=train)
            maps[4 << stage] = x
        return maps
