"""Recipes for NYU Depth v2's 795 labelled training frames. docs/models.md has their times and scores.

Run: depth-jax train --config labeled:cgn --data NYU_LABELED --workdir runs/cgn
"""

from typing import Any

from ml_collections import ConfigDict

from depth_jax.configs import base, bgrid_nyu, cgn_nyu
from depth_jax.errors import choose

# About half an hour on two cores.
SHORT = {
    **base.MODERN,
    "train.steps": 2400,
    "train.batch_size": 8,
    "train.accumulate": 1,
    "train.validate_every": 600,
    "train.checkpoint_every": 300,
}

# Whole frames in several shapes, through other lenses and sensors, as people's photos are.
_ANY_PHOTO = {
    **base.MODERN,
    "data.view": (1.0, 1.0),
    "augment.zoom": (0.75, 1.6),
    "augment.border": base.NYU_BORDER,
    "augment.aliasing": 0.0,
    "augment.cast": 0.1,
    "augment.noise": 0.03,
    "optimizer.clip_norm": 1.0,
    "data.validation": 0.0,
    "train.validate_every": 2000,
    "train.checkpoint_every": 2000,
}

# The bilateral-grid networks, shrunk to half an hour a stage on two cores.
_GRID = {
    **base.MODERN,
    **bgrid_nyu.RECIPE,
    "augment.shift": 0.0,
    "model.grid.range_step": 16,
    "data.size": (128, 160),
    "optimizer.weight_decay": 0.01,
    "optimizer.warmup_steps": 40,
    "optimizer.encoder_rate": 1.0,
    "stages.geometry_steps": 800,
    "train.steps": 800,
    "train.batch_size": 8,
    "train.validate_every": 200,
    "train.checkpoint_every": 200,
}
SHORT_GRID = {**_GRID, "model.encoder": "resnet18", "optimizer.learning_rate": 3e-4, "train.steps": 600}

VARIANTS: dict[str, dict[str, Any]] = {
    "cgn": SHORT,
    "fastdepth": {**cgn_nyu.VARIANTS["fastdepth2"], **SHORT},
    "guides": {
        **_GRID,
        "model.name": "guidenet",
        "data.size": (240, 320),
        "data.validation": 0.0,
        "optimizer.learning_rate": 5e-3,
        "train.steps": 1600,
    },
    "guides_dinov2": {
        **_GRID,
        "model.name": "guidenet",
        "model.guides.encoder": "dinov2_small",
        "model.guides.size": (336, 448),
        "data.size": (336, 448),
        "data.validation": 0.0,
        "augment.zoom": (1.0, 1.5),
        "augment.shift": 1.0,
        "optimizer.learning_rate": 5e-3,
        "optimizer.weight_decay": 0.1,
        "train.steps": 3000,
        "train.batch_size": 16,
    },
    "geometry": {**_GRID, "model.name": "bgunet", "optimizer.learning_rate": 1e-3},
    "bgrid": {**SHORT_GRID, "model.name": "bgesunet"},
    "indoor_base": {
        **_ANY_PHOTO,
        "model.encoder": "dinov2_small",
        "model.adapter_rank": 16,
        "model.drop_path": 0.1,
        "model.width": 192,
        "data.size": (384, 512),
        "data.aspects": (0, 0, -2, 0, 0, 1),
        "optimizer.encoder_rate": 0.1,
        "train.steps": 4500,
        "train.batch_size": 16,
    },
    "indoor_tiny": {
        **_ANY_PHOTO,
        "data.size": (256, 320),
        "data.aspects": (0, 0, 0, -2),
        "augment.zoom": (0.8, 1.35),
        "augment.collage": 0.3,
        "augment.blend": 0.3,
        "distill.teacher": "indoor-base",
        "distill.weight": 0.7,
        "distill.hints": 1.0,
        "train.steps": 3800,
        "train.batch_size": 64,
    },
}


def get_config(variant: str = "cgn") -> ConfigDict:
    return base.get_config(choose("variant", variant, VARIANTS))
