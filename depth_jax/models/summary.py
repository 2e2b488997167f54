"""Parameters and operations, counted from the real module by the Cocktail Glass paper's rule."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from bgrid_jax.unet3d import ConvUp
from cgn_jax.blocks import ConvNorm
from depth_jax.configs import load_config
from depth_jax.configs.checks import check_config
from depth_jax.models import family_of, variable_shapes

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
    operations, stages = 0, family_of(config).stages(config)  # Trained networks inside it are counted apart.

    def count(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        nonlocal operations
        output, layer = method(*args, **kwargs), context.module
        if isinstance(layer, ConvNorm):
            shape = output.output_shape(args[0]) if context.method_name == "layer" else None
        else:
            is_layer = context.method_name == "__call__" and any(
                layer.has_variable("params", x) for x in ("kernel", "scale")
            )
            shape = (args[0] if isinstance(layer, ConvUp) else output).shape if is_layer and layer.path else None
        if shape and layer.path[0] not in ("encoder", *stages):
            operations += _size(layer.variables["params"]) * math.prod(shape[:-1])
        return output

    with nn.intercept_methods(count):
        params = variable_shapes(config)["params"]
    apart = {f"{part}_parameters": _size(params.pop(part)) for part in sorted(stages)}
    return {
        "size": list(config.data.size),
        "parameters": _size(params),
        "decoder_parameters": _size(params) - _size(params.get("encoder")),
        "decoder_operations": operations,
        **apart,
        **_paper_figures(config),
    }


def _size(params: Any) -> int:
    return sum(x.size for x in jax.tree.leaves(params))


def _paper_figures(config: ConfigDict) -> dict[str, int]:
    """What the paper prints for this network at this size, if it does."""
    for name, millions in PAPER.items():
        theirs = load_config(name, {"model.pretrained": config.model.pretrained}).model
        if (config.data.size, config.model) == ((192, 640) if name.startswith("cgn_kitti") else (224, 224), theirs):
            keys = "paper_decoder_parameters", "paper_decoder_operations"
            return {key: round(x * 1e6) for key, x in zip(keys, millions, strict=True)}
    return {}
