"""The general models, which learn rooms, table tops, streets and the sky at once. docs/models.md has the steps.

Run: depth-jax train --config general:base --data FOLDER_OF_SETS --config.data.sky=SKY --workdir runs/base
"""

from typing import Any

from ml_collections import ConfigDict

from depth_jax.configs import base
from depth_jax.errors import choose

_RESEARCH = "non-commercial research only"
_NYU = {"path": "nyu-labeled", "terms": "published for research, with no licence text"}
# Whole sources are held out, so that their cameras are new to the model too.
_OTHERS = {"path": "indoor-mix", "hold_out": ("sun_*", "icsl", "ycbv_*", "bundlef"), "terms": _RESEARCH}
_STREETS = {
    "path": "kitti-mix",
    "hold_out": ("*_0011", "*_0022", "*_0032", "2011_09_28_*", "2011_09_29_*"),
    "terms": "CC BY-NC-SA 3.0 (KITTI) and 4.0 (DDAD)",
}
_OUTDOORS = {"path": "photos", "frames": "outdoor_*", "terms": _RESEARCH}
_HOMES = {"path": "photos", "frames": "room_*", "terms": _RESEARCH}

_ANY_PHOTO = {
    "model.maps": ("error", "sky"),
    "data.view": (1.0, 1.0),
    "data.aspects": (0, 3, 0, -2, 0),
    "augment.fit": True,
    "augment.zoom": (0.7, 2.4),
    "augment.border": base.NYU_BORDER,
    "augment.aliasing": 0.0,
    "augment.color": 0.3,
    "augment.cast": 0.1,
    "augment.noise": 0.02,
    "augment.veil": 0.03,
    "optimizer.clip_norm": 1.0,
    "optimizer.learning_rate": 1e-3,
    "optimizer.encoder_rate": 0.4,
    "data.validation": 0.0,  # The indoor models have seen all of NYU's training frames.
    "train.batch_size": 8,
}
_TRANSFORMER = {
    "init": "indoor-base",  # Its decoder already draws sharp edges.
    "model.camera": True,
    "model.width": 192,
    "data.size": (288, 384),
    "train.freeze": ("encoder",),
}

VARIANTS: dict[str, dict[str, Any]] = {
    "base": {
        **_TRANSFORMER,
        "model.encoder": "dinov2_small",
        "model.adapter_rank": 16,
        "data.sets.nyu": _NYU | {"weight": 4.8},
        "data.sets.others": _OTHERS | {"weight": 1.4},
        "data.sets.streets": _STREETS | {"weight": 3.1},
        "data.sets.outdoors": _OUTDOORS | {"weight": 0.7},
        "train.cached_views": 5,
        "train.freeze_statistics": 1.0,
        "train.steps": 5000,
    },
    "tiny": {
        "init": "indoor-tiny",
        "data.size": (256, 320),
        "data.sets.nyu": _NYU | {"weight": 4.0},
        "data.sets.others": _OTHERS | {"weight": 1.0},
        "data.sets.streets": _STREETS | {"weight": 3.0},
        "data.sets.homes": _HOMES | {"weight": 1.2},
        "data.sets.outdoors": _OUTDOORS | {"weight": 0.7},
        "distill.teacher": "general-base",
        "distill.once": True,
        "augment.zoom": (0.75, 2.0),
        "augment.occlusion": 0.2,
        "train.freeze_statistics": 0.35,
        "train.steps": 3600,
        "train.validate_every": 1200,
    },
    "large": {
        **_TRANSFORMER,
        "model.encoder": "dinov2_large",
        "data.sets.nyu": _NYU | {"weight": 5.5},
        "data.sets.others": _OTHERS | {"weight": 1.3},
        "data.sets.streets": _STREETS | {"weight": 2.7},
        "data.sets.outdoors": _OUTDOORS | {"weight": 0.5},
        "data.validation": 0.08,
        "train.cached_views": 4,
        "train.freeze_statistics": 0.97,
        "train.steps": 7000,
    },
}


def get_config(variant: str = "base") -> ConfigDict:
    return base.get_config(base.MODERN, _ANY_PHOTO, choose("variant", variant, VARIANTS))
