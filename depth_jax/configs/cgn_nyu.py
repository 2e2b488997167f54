"""The Cocktail Glass paper's Tables 2 and 3: NYU Depth v2 with its own recipe.

Run: depth-jax train --config cgn_nyu:proposed2 --data NYU --workdir runs/proposed2
"""

from typing import Any

from ml_collections import ConfigDict

from depth_jax.configs import base
from depth_jax.errors import choose

_RESNET_CGN = {"model.width": 1024, "model.upsampler.features": 32, "model.tail.size": 3}
_NARROW_CGN = {"model.upsampler.hidden": 128, "model.tail.size": 3}
_UNET = {"model.decoder": "unet", "model.tail.features": 32}

VARIANTS: dict[str, dict[str, Any]] = {
    "proposed1": {**_NARROW_CGN, "model.encoder": "mobilenet_v1", "model.width": 512},
    "proposed2": {},
    "proposed3": {**_RESNET_CGN, "model.encoder": "resnet50"},
    "proposed4": {**_RESNET_CGN, "model.encoder": "resnet152"},
    "proposed5": {
        **_NARROW_CGN,
        "model.encoder": "densenet161",
        "model.width": 384,
        "data.size": (480, 640),
        "train.accumulate": 8,
    },
    "fastdepth1": {**_UNET, "model.encoder": "mobilenet_v1", "model.width": 512},
    "fastdepth2": {**_UNET, "model.unet_hidden": (512, 256, 128), "model.tail.hidden": 64},
    "unet_resnet50": {**_UNET, "model.encoder": "resnet50", "model.width": 1024},
    "unet_resnet152": {**_UNET, "model.encoder": "resnet152", "model.width": 1024},
}


def get_config(variant: str = "proposed2") -> ConfigDict:
    return base.get_config(choose("variant", variant, VARIANTS))
