"""The entries of 3DBG-UNet and 3DBGES-UNet."""

import operator
from typing import Any

from jax import Array
from ml_collections import ConfigDict

from bgrid_jax import BGESUNet, BGUNet, Guides
from cgn_jax import fold
from depth_jax.configs import changed
from depth_jax.errors import UserError
from depth_jax.io.maps import GUIDES
from depth_jax.models import guides
from depth_jax.models.building import DType
from depth_jax.models.cgn import build_encoder, reference_twin
from depth_jax.models.registry import ENCODERS, MODELS, Stage
from depth_ops import Kernels

_SHARED = {"twin": reference_twin, "fold": fold, "bounded": True}


@MODELS.register("bgunet", stride=1, **_SHARED)
def bgunet(config: ConfigDict, kernels: Kernels, dtype: DType) -> BGUNet:
    return BGUNet(**config.grid, max_depth=config.max_depth, dtype=dtype, kernels=kernels)


class GuidedByFiles(BGESUNet):
    def __call__(self, image: Array, *, labels: Array, edges: Array, train: bool) -> Any:  # type: ignore[override]
        return super().__call__(image, Guides(labels.astype(int), edges / 255), train=train)


def _guide_source(config: ConfigDict) -> str | None:
    return config.guides.source if {"segmentation", "edges"} & set(config.inputs) else None


def _inputs(config: ConfigDict) -> tuple[str, ...]:
    return GUIDES if _guide_source(config) == "files" else ()


def _stages(config: ConfigDict) -> dict[str, Stage]:
    stages = {}
    if _guide_source(config.model) == "guidenet":
        source = str(guides.SHIPPED_HEAD) if config.stages.guides == "guidenet" else config.stages.guides
        stages["guide_net"] = Stage(source, guides.recipe, ["guides.encoder"])
    if "geometry" in config.model.inputs:
        shared = ["max_depth", *(f"grid.{key}" for key in config.model.grid)]
        stages["geometry"] = Stage(config.stages.geometry, _geometry_recipe, shared, frozen=not config.stages.joint)
    return stages


def _geometry_recipe(config: ConfigDict) -> ConfigDict:
    steps, rate = config.stages.geometry_steps or config.train.steps, config.stages.geometry_rate
    return changed(
        config, {"model.name": "bgunet", "optimizer.learning_rate": rate, "train.steps": steps, "train.freeze": ()}
    )


@MODELS.register("bgesunet", inputs=_inputs, encoder=operator.attrgetter("encoder"), stages=_stages, **_SHARED)
def bgesunet(config: ConfigDict, kernels: Kernels, dtype: DType) -> BGESUNet:
    if ENCODERS[config.encoder].tokens:
        raise UserError("The fusion network needs maps at every stride. Choose a convolutional model.encoder.")
    encoder = build_encoder(config, kernels=kernels, dtype=dtype, mean=(0.45,), deviation=(0.225,))
    geometry = bgunet(config, kernels, dtype) if "geometry" in config.inputs else None
    guide_net = guides.guidenet(config, kernels, dtype) if _guide_source(config) == "guidenet" else None
    network = GuidedByFiles if _inputs(config) else BGESUNet
    return network(encoder, geometry, guide_net, config.inputs, config.max_depth, kernels=kernels)
