"""The whole network, from photo to metres."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cgn_jax.blocks import ConvNorm, InvertedResidual
from cgn_jax.decoders import CocktailDecoder, Decoder
from cgn_jax.encoders import Encoder, MobileNetV2, Pyramid
from cgn_jax.heads import LogHead, PaperHead
from depth_ops import Block, Conv

Image = Float[Array, "b h w 3"]
Focal = Float[Array, "b 2"]  # fx and fy, in pixels of the image.
Output = Float[Array, "b h w"] | dict[str, Array]

STRIDE = 32


def rays(focal: Focal, rows: int, columns: int) -> Float[Array, "b rows columns 3"]:
    """What a camera says of each stride-16 cell: |x| / z and y / z along its ray, and the log of the view's zoom."""
    fx, fy = focal.T[..., None, None] / 16
    x, y = (jnp.arange(side) - (side - 1) / 2 for side in (columns, rows))
    return jnp.stack(jnp.broadcast_arrays(abs(x) / fx, y[:, None] / fy, jnp.log(fx * fy / (rows * columns)) / 2), -1)


class TokenNeck(Block):
    """Mixes a transformer's tokens down to `width` channels, and draws the skips it lacks from the photo."""

    width: int = 192
    hidden: int = 512
    finest_to: int = 4  # Skips are made at every stride from 2 to this one.
    dtype: jax.typing.DTypeLike | None = None  # By default, the tokens'.

    @nn.compact
    def __call__(self, image: Image, maps: Pyramid, focal: Focal | None = None, *, train: bool) -> Pyramid:
        x = maps[16].astype(self.dtype or maps[16].dtype)
        x = ConvNorm(self.width, kernels=self.kernels, name="reduce")(x, train=train)
        if focal is not None:  # Its weights start at zero, and the factor lets them catch up with the others.
            embed = Conv(self.width, kernel_init=nn.initializers.zeros, kernels=self.kernels, name="camera")
            x += embed(8 * rays(focal, *x.shape[1:3]).astype(x.dtype))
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

    def __call__(self, image: Image, *, train: bool, focal: Focal | None = None) -> Output:
        """Only a network with a `neck` reads `focal`."""
        return self.decode(image, self.encode(image, train=train), train=train, focal=focal)

    def encode(self, image: Image, *, train: bool) -> Pyramid:
        if image.ndim != 4 or image.shape[-1] != 3:
            raise ValueError(f"image has shape {image.shape}; expected (batch, height, width, 3).")
        if any(side % STRIDE or not side for side in image.shape[1:3]):
            given, nearest = image.shape[1:3], [max(round(side / STRIDE), 1) * STRIDE for side in image.shape[1:3]]
            raise ValueError("The input is {}x{}; expected multiples of 32. Try {}x{}.".format(*given, *nearest))
        return self.encoder(image, train=train)

    def decode(self, image: Image, maps: Pyramid, *, train: bool, focal: Focal | None = None) -> Output:
        if self.neck is not None:
            maps = self.neck(image, maps, focal, train=train)
        if missing := sorted(set(getattr(self.decoder, "skips", ())) - maps.keys()):
            raise ValueError(
                f"The decoder needs maps at strides {missing}, which the encoder lacks. "
                f"Pass neck=cgn_jax.network.TokenNeck(finest_to={missing[-1]}) to draw them from the photo."
            )
        return self.head(self.decoder(maps, train=train), train=train)
