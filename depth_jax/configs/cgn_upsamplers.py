"""The Cocktail Glass paper's Table 5: six upsamplers in one frame, on NYU Depth v2.

Run: depth-jax train --config cgn_upsamplers:csr --data NYU --workdir runs/csr
"""

from typing import Any

from ml_collections import ConfigDict

from depth_jax.configs import base
from depth_jax.errors import choose

FRAME = {"model.skips": (2,), "model.tail.hidden": 64, "model.tail.size": 3}

VARIANTS: dict[str, dict[str, Any]] = {
    "bilinear": {},
    "spc_seq": {"model.upsampler.hidden": 832},
    "spc_oneshot": {"model.upsampler.hidden": 1216},
    "unpack_seq": {"model.upsampler.hidden": 1536},
    "unpack_oneshot": {"model.upsampler.hidden": 1024},
    "csr": {},
}


def get_config(variant: str = "csr") -> ConfigDict:
    return base.get_config(FRAME, choose("variant", variant, VARIANTS), {"model.upsampler.name": variant})
