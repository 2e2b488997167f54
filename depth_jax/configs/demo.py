"""A small CGN on generated rooms, with no download. Run: make demo"""

from ml_collections import ConfigDict

from depth_jax.configs import base

DEMO = {
    "model.encoder": "mobilenet_mini",
    "model.pretrained": "none",
    "model.width": 48,
    "model.upsampler.hidden": 96,
    "model.upsampler.features": 8,
    "model.tail.size": 3,
    "data.path": "generated-rooms",
    "data.size": (96, 128),
    "data.view": (1.0, 1.0),
    "augment.aliasing": 0.0,
    "augment.color": 0.1,
    "optimizer.learning_rate": 1e-2,
    "optimizer.encoder_rate": 1.0,
    "optimizer.warmup_steps": 30,
    "train.steps": 800,
    "train.batch_size": 16,
    "train.validate_every": 200,
    "train.checkpoint_every": 200,
}


def get_config() -> ConfigDict:
    return base.get_config(base.MODERN, DEMO)
