"""A model, a loss and a config of your own, with no change to depth-jax.

depth-jax train --config examples/own_model.py --workdir runs/own
depth-jax predict room.jpg --model runs/own --plugin examples/own_model.py --out depth
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

import depth_jax
from depth_jax.configs import base


@depth_jax.register_model("mine")
class Mine(nn.Module):
    """A U-Net from RGB in [0, 1] to (batch, height, width) metres."""

    width: int = 16

    @nn.compact
    def __call__(self, image: jax.Array, *, train: bool) -> jax.Array:
        def block(x: jax.Array, features: int, stride: int = 1) -> jax.Array:
            x = nn.Conv(features, (3, 3), stride, use_bias=False)(x)
            return nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))

        maps = [image]
        for level in range(4):
            maps.append(block(maps[-1], self.width << level, stride=2))
        x = maps.pop()
        for skip in maps[:0:-1]:
            x = jax.image.resize(block(x, skip.shape[-1]), skip.shape, "nearest") + skip
        return jnp.exp(1 + jax.image.resize(nn.Dense(1)(x)[..., 0], image.shape[:3], "bilinear") / 4)


@depth_jax.register_loss("silog")
def silog(prediction: jax.Array, target: jax.Array, *, balance: float = 0.85) -> jax.Array:
    """The scale-invariant log error (Eigen et al., 2014). A target of 0 is a hole."""
    valid = target > 0
    error, count = jnp.log(prediction / jnp.where(valid, target, 1)) * valid, jnp.maximum(valid.sum(), 1)
    return jnp.sqrt(jnp.square(error).sum() / count - balance * jnp.square(error.sum() / count) + 1e-6)


def get_config() -> ConfigDict:
    config = base.get_config(base.MODERN)
    config.model.name, config.model.options.width = "mine", 8
    config.loss.name, config.loss.options.balance = "silog", 0.5
    config.data.path, config.data.size, config.data.view = "generated-rooms", (96, 128), (1.0, 1.0)
    config.optimizer.learning_rate = 1e-2
    config.train.steps, config.train.batch_size, config.train.validate_every = 400, 8, 100
    return config
