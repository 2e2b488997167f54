"""Decoders take an encoder's maps, by stride, to one map at stride 2."""

from collections.abc import Sequence

import flax.linen as nn

from cgn_jax.blocks import InvertedResidual, Map, Separable, Upsampler, shuffle
from cgn_jax.encoders.base import Pyramid
from cgn_jax.unrolling import CSR
from depth_ops import Block, Joined, upsample


class Decoder(Block, kw_only=True):
    """What decoders share: a stem of `width` channels at stride 16, and a tail of `tail_features` at stride 2.

    The tail is an inverted residual if it has `tail_hidden` channels, otherwise a separable convolution.
    """

    width: int = 96
    tail_features: int = 16
    tail_hidden: int = 0
    tail_size: int = 5

    def stem(self, maps: Pyramid, *, train: bool) -> Map:
        if 32 not in maps:  # A transformer's maps end at stride 16.
            return maps[16]
        return upsample(Separable(self.width, kernels=self.kernels, name="stem")(maps[32], train=train))

    def layer(self, hidden: int, features: int, size: int, name: str) -> InvertedResidual | Separable:
        if hidden:
            return InvertedResidual(hidden, features, size, kernels=self.kernels, name=name)
        return Separable(features, size, kernels=self.kernels, name=name)

    def tail(self, x: Map | Joined, *, train: bool) -> Map:
        return self.layer(self.tail_hidden, self.tail_features, self.tail_size, "tail")(x, train=train)


class CocktailDecoder(Decoder):
    """The paper's decoder: one 8x `upsampler`, joined by the encoder's maps at the strides in `skips`."""

    upsampler: Upsampler = CSR()
    skips: Sequence[int] = (2, 4)

    @nn.compact
    def __call__(self, maps: Pyramid, *, train: bool) -> Map:
        x = self.upsampler(self.stem(maps, train=train), train=train)
        skips = [shuffle(maps[stride], stride // 2) for stride in self.skips]
        return self.tail(Joined((x, *skips)), train=train)


class UNetDecoder(Decoder):
    """The baseline, after FastDepth: three 2x stages of `unet_hidden` channels (0 is separable), each with a skip."""

    unet_hidden: Sequence[int] = (0, 0, 0)
    skips = (8, 4, 2)

    @nn.compact
    def __call__(self, maps: Pyramid, *, train: bool) -> Map:
        x = self.stem(maps, train=train)
        for hidden, stride in zip(self.unet_hidden, self.skips, strict=True):
            x = self.layer(hidden, maps[stride].shape[-1], 5, f"up{stride}")(x, train=train)
            x = upsample(x) + maps[stride]
        return self.tail(x, train=train)
