"""3DBGES-UNet: a 2D U-Net that refines a geometry map, a segmentation map and an edge map into depth."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp

from bgrid_jax.guides import GuideNet, Guides, paint
from bgrid_jax.layers import HEAD_BIAS, Depth, Image, Map
from bgrid_jax.unet3d import BGUNet
from depth_ops import BatchNorm, Block, Conv, upcast, upsample


class Stage(Block):
    """Doubles the size, joins a skip, and applies two 3x3 convolutions."""

    features: int

    @nn.compact
    def __call__(self, x: Map, skip: Map | None, *, train: bool) -> Map:
        x = upsample(x) if skip is None else jnp.concatenate([upsample(x), skip], axis=-1)
        for index in (1, 2):
            x = Conv(self.features, 3, kernels=self.kernels, name=f"conv{index}")(x)
            x = nn.relu(BatchNorm(kernels=self.kernels, name=f"norm{index}")(x, train=train))
        return x


class FusionDecoder(Block):
    """From an encoder's maps, by stride, to one map at full size."""

    widths: Sequence[int] = (256, 128, 64, 32, 16)

    @nn.compact
    def __call__(self, maps: dict[int, Map], *, train: bool) -> Map:
        x = maps[32]
        for stride, width in zip((16, 8, 4, 2, 1), self.widths, strict=True):
            x = Stage(width, kernels=self.kernels, name=f"up{stride}")(x, maps.get(stride), train=train)
        return x


class BGESUNet(Block):
    """RGB in [0, 1], with sides that 32 divides, to depth up to `max_depth` metres.

    `encoder` takes the stacked `inputs`, each in [0, 1], to maps by stride, from 2 to 32. The paper's ablations put
    "rgb" in the place of "geometry". Without a `guide_net`, the call needs `guides` from some other model.
    """

    encoder: nn.Module
    geometry: BGUNet | None = BGUNet()
    guide_net: GuideNet | None = None
    inputs: Sequence[str] = ("geometry", "segmentation", "edges")
    max_depth: float = 10.0

    @nn.compact
    def __call__(self, image: Image, guides: Guides | None = None, *, train: bool) -> Depth:
        if image.ndim != 4 or image.shape[-1] != 3 or image.shape[1] % 32 or image.shape[2] % 32:
            raise ValueError(f"image has shape {image.shape}; expected (batch, height, width, 3), in multiples of 32.")
        maps = {"rgb": image}
        if self.geometry is not None and "geometry" in self.inputs:
            coarse = self.geometry(image, train=train)
            self.sow("intermediates", "coarse_depth", coarse)
            maps["geometry"] = coarse[..., None] / self.max_depth
        if self.guide_net is not None:
            guides = self.guide_net(image, train=False).at(image.shape[1:3])
        if guides is not None:
            maps |= {"segmentation": paint(guides.labels), "edges": guides.edges[..., None]}
        if missing := [name for name in self.inputs if name not in maps]:
            raise ValueError(f"Nothing supplies the inputs {missing}; give the module its networks, or pass guides.")
        pyramid = self.encoder(jnp.concatenate([maps[name] for name in self.inputs], axis=-1), train=train)
        x = FusionDecoder(kernels=self.kernels, name="decoder")(pyramid, train=train)
        return self.max_depth * nn.sigmoid(Conv(1, 3, HEAD_BIAS, kernels=self.kernels, name="head")(upcast(x))[..., 0])
