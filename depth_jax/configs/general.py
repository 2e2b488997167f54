"""The general models, which learn rooms, table tops, streets and the sky at once. docs/models.md has the steps.

Run: depth-jax train --config general:large --data FOLDER_OF_SETS --config.data.sky=SKY --workdir runs/large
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
    "optimizer.encoder_rate": 0.5,
    "train.batch_size": 32,
}
_TRANSFORMER = {"model.camera": True, "model.width": 192, "data.size": (288, 384)}

_STUDENT = {
    "data.sets.nyu": _NYU | {"weight": 4.0},
    "data.sets.others": _OTHERS | {"weight": 1.0},
    "data.sets.streets": _STREETS | {"weight": 2.3},
    "data.sets.homes": _HOMES | {"weight": 1.7},
    "data.sets.outdoors": _OUTDOORS | {"weight": 1.0},
    "data.validation": 0.0,  # The indoor models have seen all of NYU's training frames, so none can be held out.
    "distill.teacher": "general-large",
    "distill.weight": 0.6,
    "augment.collage": 0.1,
}

VARIANTS: dict[str, dict[str, Any]] = {
    "large": {
        **_TRANSFORMER,
        "init": "indoor-base",  # Its decoder already draws sharp edges.
        "model.encoder": "dinov2_large",
        "data.sets.nyu": _NYU | {"weight": 5.5},
        "data.sets.others": _OTHERS | {"weight": 1.3},
        "data.sets.streets": _STREETS | {"weight": 2.7},
        "data.sets.outdoors": _OUTDOORS | {"weight": 0.5},
        "data.validation": 0.08,
        "model.adapter_rank": 4,
        "model.drop_path": 0.1,
        "train.freeze_statistics": 0.97,
        "train.steps": 5000,
    },
    "base": {
        **_TRANSFORMER,
        **_STUDENT,
        "init": "indoor-base",
        "model.encoder": "dinov2_small",
        "model.adapter_rank": 16,
        "model.drop_path": 0.05,
        "data.size": (352, 480),
        "train.freeze_statistics": 1.0,
        "distill.hints": 0.3,
        "train.steps": 3000,
    },
    "tiny": {
        **_STUDENT,
        "init": "indoor-tiny",
        "data.size": (256, 320),
        "augment.zoom": (0.75, 2.0),
        "augment.occlusion": 0.2,
        "augment.blend": 0.15,
        "distill.hints": 1.0,
        "loss.gradient_weight": 1.0,
        "train.freeze_statistics": 0.25,
        "optimizer.learning_rate": 2e-3,
        "optimizer.encoder_rate": 0.35,
        "train.batch_size": 64,
        "train.steps": 5000,
    },
}


def get_config(variant: str = "large") -> ConfigDict:
    return base.get_config(base.MODERN, _ANY_PHOTO, choose("variant", variant, VARIANTS))
