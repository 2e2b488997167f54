"""Parameters and operations, counted from the real module by the Cocktail Glass paper's rule."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from bgrid_jax.unet3d import Conv3D
from cgn_jax.blocks import Conv, ConvNorm
from depth_jax.config import check_config, load_config
from depth_jax.models import build_model, initialize

STAGES = ("geometry", "guide_net")  # The frozen networks inside a fusion network are counted apart.

# The decoder's parameters and operations in millions, as Tables 2 to 5 print them. Proposed5's are at 224x224.
PAPER = {
    "cgn_nyu:fastdepth1": (0.754, 173.7),
    "cgn_nyu:fastdepth2": (0.274, 132.7),
    "cgn_nyu:unet_resnet50": (2.88, 452),
    "cgn_nyu:unet_resnet152": (2.88, 452),
    "cgn_nyu:proposed1": (0.734, 102.0),
    "cgn_nyu:proposed2": (0.385, 73.5),
    "cgn_nyu:proposed3": (2.84, 287),
    "cgn_nyu:proposed4": (2.84, 287),
    "cgn_nyu:proposed5": (1.07, 121),
    "cgn_kitti:fastdepth2": (0.274, 325),
    "cgn_kitti:unet_resnet50": (2.88, 1105),
    "cgn_kitti:unet_resnet152": (2.88, 1105),
    "cgn_kitti:proposed2": (0.385, 180),
    "cgn_kitti:proposed3": (2.84, 703),
    "cgn_kitti:proposed4": (2.84, 703),
    "cgn_upsamplers:bilinear": (0.166, 58.4),
    "cgn_upsamplers:spc_seq": (1.403, 1820),
    "cgn_upsamplers:spc_oneshot": (1.552, 330.2),
    "cgn_upsamplers:unpack_seq": (0.449, 157.6),
    "cgn_upsamplers:unpack_oneshot": (0.417, 113.2),
    "cgn_upsamplers:csr": (0.279, 80.5),
}


def summarize(config: ConfigDict) -> dict[str, Any]:
    """Counts at `config.data.size`. The decoder is everything after the encoder.

    Operations are multiply-accumulates, plus two per BatchNorm output and one per biased output. So each
    convolution costs its parameters times the positions it runs at, and all else is free.
    """
    check_config(config)
    operations = 0

    def count(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        nonlocal operations
        output, layer = method(*args, **kwargs), context.module
        is_layer = isinstance(layer, Conv | Conv3D | nn.Conv | nn.Dense | nn.BatchNorm)
        if isinstance(layer, ConvNorm) and context.method_name == "layer":
            shape = output.output_shape(args[0])
        elif is_layer and context.method_name == "__call__":
            shape = (args[0] if getattr(layer, "up", False) else output).shape
        else:
            return output
        if layer.path[0] not in ("encoder", *STAGES):
            operations += _size(layer.variables["params"]) * math.prod(shape[:-1])
        return output

    model = build_model(config, path="plain")
    with nn.intercept_methods(count):
        params = jax.eval_shape(lambda: initialize(model, jax.random.key(0), config.data.size))["params"]
    stages = {f"{part}_parameters": _size(params.pop(part)) for part in STAGES if part in params}
    return {
        "size": list(config.data.size),
        "parameters": _size(params),
        "decoder_parameters": _size(params) - _size(params.get("encoder")),
        "decoder_operations": operations,
        **stages,
        **_paper_figures(config),
    }


def _size(params: Any) -> int:
    return sum(x.size for x in jax.tree.leaves(params))


def _paper_figures(config: ConfigDict) -> dict[str, int]:
    """What the paper prints for this network at this size, if it does."""

    def network(config: ConfigDict) -> dict[str, Any]:
        return config.model.to_dict() | {"pretrained": None}

    for name, (parameters, operations) in PAPER.items():
        size = (192, 640) if name.startswith("cgn_kitti") else (224, 224)
        if tuple(config.data.size) == size and network(load_config(name)) == network(config):
            return {
                "paper_decoder_parameters": round(parameters * 1e6),
                "paper_decoder_operations": round(operations * 1e6),
            }
    return {}
