"""The interface that every encoder has."""

import jax
import jax.numpy as jnp
import numpy as np

from cgn_jax.blocks import Map
from depth_ops import Block

Pyramid = dict[int, Map]


class Encoder(Block, kw_only=True):
    """Computes in `dtype`, and so sets the dtype of whatever reads its maps."""

    dtype: jax.typing.DTypeLike = jnp.float32

    # The colour statistics that the pretrained weights expect; these are ImageNet's.
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)

    def standardize(self, image: Map) -> Map:
        # Along whole rows, since a CPU would not vectorise a loop over three colours.
        mean, deviation = (np.broadcast_to(x, image.shape[2:]).ravel() for x in (self.mean, self.deviation))
        rows = (image.reshape(*image.shape[:2], -1) - mean.astype(image.dtype)) / deviation.astype(image.dtype)
        return rows.reshape(image.shape).astype(self.dtype)

    def __call__(self, image: Map, *, train: bool) -> Pyramid:
        raise NotImplementedError
