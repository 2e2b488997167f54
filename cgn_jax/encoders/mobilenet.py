"""MobileNetV1 (Howard et al., 2017) and MobileNetV2 (Sandler et al., 2018)."""

from collections.abc import Sequence

import flax.linen as nn
from jax.nn import relu6

from cgn_jax.blocks import ConvNorm, InvertedResidual, Map, Separable
from cgn_jax.encoders.base import Encoder, Pyramid


class MobileNetV1(Encoder):
    """Each stage is (features, blocks), and all but the first halve the size."""

    stages: Sequence[tuple[int, int]] = ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2))
    mean: tuple[float, ...] = (0.5,)
    deviation: tuple[float, ...] = (0.5,)

    @nn.compact
    def __call__(self, image: Map, *, train: bool) -> Pyramid:
        x = ConvNorm(32, 3, 2, relu6, kernels=self.kernels, name="stem")(self.standardize(image), train=train)
        maps = {}
        for stage, (features, blocks) in enumerate(self.stages):
            for index in range(blocks):
                stride = 2 if stage and not index else 1
                block = Separable(features, 3, stride, relu6, kernels=self.kernels, name=f"block{stage}_{index}")
                x = block(x, train=train)
            maps[2 << stage] = x
        return maps


class MobileNetV2(Encoder):
    """Each stage is (expansion, features, blocks, stride). With no `top_features`, the last stage ends it."""

    stages: Sequence[tuple[int, int, int, int]] = (
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    )
    stem_features: int = 32
    top_features: int = 1280

    @nn.compact
    def __call__(self, image: Map, *, train: bool) -> Pyramid:
        stem = ConvNorm(self.stem_features, 3, 2, relu6, kernels=self.kernels, name="stem")
        x = stem(self.standardize(image), train=train)
        maps, scale = {}, 2
        for stage, (expansion, features, blocks, stride) in enumerate(self.stages):
            for index in range(blocks):
                hidden = expansion * x.shape[-1] if expansion > 1 else None
                name = f"block{stage}_{index}"
                block = InvertedResidual(
                    hidden, features, 3, 1 if index else stride, index > 0, kernels=self.kernels, name=name
                )
                x = block(x, train=train)
            scale *= stride
            maps[scale] = x
        if self.top_features:
            maps[32] = ConvNorm(self.top_features, activation=relu6, kernels=self.kernels, name="top")(x, train=train)
        return maps
