"""The whole network, from photo to metres."""

import flax.linen as nn
from jaxtyping import Array, Float

from cgn_jax.blocks import ConvNorm, InvertedResidual
from cgn_jax.decoders import CocktailDecoder, Decoder
from cgn_jax.encoders import Encoder, MobileNetV2, Pyramid
from cgn_jax.heads import LogHead, PaperHead
from depth_ops import Block

Image = Float[Array, "b h w 3"]

STRIDE = 32


class TokenNeck(Block):
    """Mixes a transformer's tokens down to `width` channels, and draws the skips it lacks from the photo."""

    width: int = 192
    hidden: int = 512
    finest_to: int = 4  # Skips are made at every stride from 2 to this one.

    @nn.compact
    def __call__(self, image: Image, maps: Pyramid, *, train: bool) -> Pyramid:
        x = ConvNorm(self.width, kernels=self.kernels, name="reduce")(maps[16], train=train)
        for index in range(2):
            x += InvertedResidual(self.hidden, self.width, kernels=self.kernels, name=f"mix{index}")(x, train=train)
        maps, detail = {16: x}, (4 * image - 2).astype(x.dtype)
        for stride, features in {2: 16, 4: 24, 8: 32}.items():
            if stride <= self.finest_to:
                detail = ConvNorm(features, 3, 2, kernels=self.kernels, name=f"detail{stride}")(detail, train=train)
                maps[stride] = detail
        return maps


class CGN(nn.Module):
    """RGB in [0, 1] to depth in metres at the same size. The defaults are the paper's Proposed2."""

    encoder: Encoder = MobileNetV2()
    decoder: Decoder = CocktailDecoder()
    head: PaperHead | LogHead = PaperHead()
    neck: TokenNeck | None = None

    def __call__(self, image: Image, *, train: bool) -> Float[Array, "b h w"]:
        return self.decode(image, self.encode(image, train=train), train=train)

    def encode(self, image: Image, *, train: bool) -> Pyramid:
        if image.ndim != 4 or image.shape[-1] != 3:
            raise ValueError(f"image has shape {image.shape}; expected (batch, height, width, 3).")
        if any(side % STRIDE or not side for side in image.shape[1:3]):
            given, nearest = image.shape[1:3], [max(round(side / STRIDE), 1) * STRIDE for side in image.shape[1:3]]
            raise ValueError("The input is {}x{}; expected multiples of 32. Try {}x{}.".format(*given, *nearest))
        return self.encoder(image, train=train)

    def decode(self, image: Image, maps: Pyramid, *, train: bool) -> Float[Array, "b h w"]:
        if self.neck is not None:
            maps = self.neck(image, maps, train=train)
        if missing := sorted(set(getattr(self.decoder, "skips", ())) - maps.keys()):
            raise ValueError(
                f"The decoder needs maps at strides {missing}, which the encoder lacks. "
                f"Pass neck=cgn_jax.network.TokenNeck(finest_to={missing[-1]}) to draw them from the photo."
            )
        return self.head(self.decoder(maps, train=train), train=train)
