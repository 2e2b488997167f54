"""The bilateral-grid paper's Tables 1 and 2, and the plain-RGB control that it lacks.

Run: depth-jax train --config bgrid_nyu:full --data NYU --workdir runs/full
"""

from typing import Any

from ml_collections import ConfigDict

from depth_jax.configs import base
from depth_jax.errors import choose

# Whole frames, mirrored and recoloured, and the mean squared error.
RECIPE = {
    "data.view": (1.0, 1.0),
    "augment.rotation": 0.0,
    "augment.zoom": (1.0, 1.0),
    "augment.aliasing": 0.0,
    "augment.color": 0.2,
    "loss.name": "mse",
    "optimizer.name": "adamw",
}

_PAPER = {
    "model.name": "bgesunet",
    "model.encoder": "resnet50",
    "data.size": (480, 640),
    "data.max_frames": 20_000,
    "optimizer.learning_rate": 1e-4,
    "optimizer.weight_decay": 0.0,
    "optimizer.stages": 1,
    "train.steps": 750_000,  # 150 epochs.
    "train.batch_size": 4,
    "train.log_every": 500,
    "train.validate_every": 5000,
    "train.checkpoint_every": 5000,
}

VARIANTS: dict[str, dict[str, Any]] = {
    "geometry": {"model.name": "bgunet", "optimizer.learning_rate": 1e-3},
    "full": {},
    "rgb_seg_edge": {"model.inputs": ("rgb", "segmentation", "edges")},
    "rgb_seg": {"model.inputs": ("rgb", "segmentation")},
    "rgb_edge": {"model.inputs": ("rgb", "edges")},
    "rgb": {"model.inputs": ("rgb",)},
}


def get_config(variant: str = "full") -> ConfigDict:
    return base.get_config(RECIPE, _PAPER, choose("variant", variant, VARIANTS))
