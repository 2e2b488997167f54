"""Adapts a trained model to a few hundred frames from your own camera. It takes minutes on a CPU.

Run: depth-jax train --config finetune --init indoor-tiny --data FOLDER --workdir runs/mine
"""

from ml_collections import ConfigDict

from depth_jax.configs import base

FINETUNE = {
    "model.name": "init",
    "data.size": (0, 0),
    "data.view": (1.0, 1.0),
    "data.validation": 0.2,
    "augment.aliasing": 0.0,
    "augment.color": 0.2,
    "optimizer.encoder_rate": 0.5,
    "optimizer.warmup_steps": 30,
    "optimizer.clip_norm": 1.0,
    "train.steps": 1200,
    "train.batch_size": 8,
    "train.log_every": 10,
    "train.validate_every": 200,
    "train.checkpoint_every": 200,
}


def get_config() -> ConfigDict:
    return base.get_config(base.MODERN, FINETUNE)
