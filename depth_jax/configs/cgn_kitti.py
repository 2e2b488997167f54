"""The Cocktail Glass paper's Table 4: KITTI with its own recipe.

Run: depth-jax train --config cgn_kitti:proposed2 --data KITTI --workdir runs/kitti
"""

from ml_collections import ConfigDict

from depth_jax.configs import base, cgn_nyu
from depth_jax.errors import choose

KITTI = {
    "data.size": (192, 640),
    "data.view": (1.0, 1.0),
    "augment.rotation": 0.0,
    "augment.zoom": (1.0, 1.0),
    "optimizer.stages": 4,
    "train.steps": 19_280,  # 20 epochs of 23,158 frames.
    "train.batch_size": 24,
}

VARIANTS = {
    name: cgn_nyu.VARIANTS[name]
    for name in ("proposed2", "proposed3", "proposed4", "fastdepth2", "unet_resnet50", "unet_resnet152")
}


def get_config(variant: str = "proposed2") -> ConfigDict:
    return base.get_config(choose("variant", variant, VARIANTS), KITTI)
