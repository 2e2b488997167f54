"""The guides of 3DBGES-UNet: a segmentation map and an edge map, and one small network that makes both."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bgrid_jax.layers import Image, Map
from depth_ops import BatchNorm, Conv, max_pool, resize, upcast

# PyTorch's default, a sixth of He's variance. Chained sums with no BatchNorm between them learn better from it.
conv = functools.partial(Conv, kernel_init=nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"))

# PASCAL VOC's: a label's bits are dealt to red, green and blue in turn, from each one's top bit down.
PALETTE = np.array(
    [
        [sum((label >> (3 * bit + color) & 1) << (7 - bit) for bit in range(3)) for color in range(3)]
        for label in range(256)
    ],
    np.uint8,
)


class Guides(NamedTuple):
    labels: Int[Array, "b h w"]  # 0 to 255.
    edges: Float[Array, "b h w"]  # 0 to 1.


class GuideLogits(NamedTuple):
    labels: Float[Array, "b h/4 w/4 classes"]
    edges: Float[Array, "b h w 1"]

    def at(self, size: tuple[int, ...]) -> Guides:
        return Guides(resize(self.labels, size).argmax(-1), nn.sigmoid(resize(self.edges, size)[..., 0]))


def paint(labels: Int[Array, "*b h w"]) -> Float[Array, "*b h w 3"]:
    return jnp.asarray(PALETTE / np.float32(255))[labels]


class GuideNet(nn.Module):
    """A narrow Light-Weight RefineNet (Nekrasov et al., 2018), with a second head for edges.

    `encoder` takes RGB in [0, 1] to maps by stride, and always runs in inference mode. If it has none at stride 2, as
    a transformer does not, those at 2 and 4 are drawn from the photo.
    """

    encoder: nn.Module
    classes: int = 40
    width: int = 64
    size: tuple[int, int] = (240, 320)  # Every photo is resized to this.

    @nn.compact
    def __call__(self, image: Image, *, train: bool) -> GuideLogits:
        image = resize(image, self.size)
        maps, pixels = dict(self.encoder(image, train=False)), self.encoder.standardize(image)
        if 2 not in maps:
            half = resize(pixels, (self.size[0] // 2, self.size[1] // 2))
            maps[2] = nn.relu(conv(16, 3, bias=0.0, name="detail2")(half))
            maps[4] = nn.relu(conv(24, 3, bias=0.0, name="detail4")(max_pool(maps[2], 3, 2)))
        x: Any = None
        for stride in sorted(maps.keys() - {2}, reverse=True):
            x = Refine(self.width, name=f"refine{stride}")(maps[stride], x, train=train)
        x = nn.relu(x)
        labels = conv(self.classes, 1, bias=0.0, name="labels")(x)

        y = jnp.concatenate([maps[2], resize(conv(16, 1, bias=0.0, name="narrow")(x), maps[2].shape[1:3])], axis=-1)
        y = resize(nn.relu(conv(8, 3, bias=0.0, name="coarse")(y)), self.size)
        y = jnp.concatenate([y, pixels], axis=-1)
        edges = conv(1, 1, bias=0.0, name="edges")(nn.relu(conv(8, 3, bias=0.0, name="fine")(y)))
        return GuideLogits(upcast(labels), upcast(edges))


class Refine(nn.Module):
    """Adds an encoder's map to the coarser result, then widens its view by chained residual pooling."""

    width: int

    @nn.compact
    def __call__(self, tap: Map, coarser: Map | None, *, train: bool) -> Map:
        x = BatchNorm(name="norm1")(conv(self.width, 1, name="adapt")(tap), train=train)
        pooled = x = nn.relu(x if coarser is None else x + resize(coarser, x.shape[1:3]))
        for index in (1, 2):
            pooled = conv(self.width, 1, name=f"pool{index}")(max_pool(pooled, 5, 1))
            x += pooled
        return BatchNorm(name="norm2")(conv(self.width, 1, name="out")(x), train=train)
