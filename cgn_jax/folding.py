"""Rewrites trained variables so that inference does less arithmetic."""

from collections.abc import Mapping
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict

from depth_ops.normalization import EPSILON


def fold(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Folds each BatchNorm into the convolution before it, and each low-rank adapter into its layer.

    The same module runs on the result, with `train=False`. NumPy arrays stay NumPy arrays.
    """
    params, stats = (flatten_dict(dict(variables.get(name, {}))) for name in ("params", "batch_stats"))
    for layer in [path[:-1] for path in params if path[-1] == "kernel"]:
        kernel = (*layer, "kernel")
        if (*layer, "var") in stats:
            gain = params.pop((*layer, "scale")) * (stats.pop((*layer, "var")) + EPSILON) ** -0.5
            params[*layer, "folded_bias"] = params.pop((*layer, "bias")) - stats.pop((*layer, "mean")) * gain
            params[kernel] = params[kernel] * gain
        if (*layer, "adapter_in") in params:
            params[kernel] = params[kernel] + params.pop((*layer, "adapter_in")) @ params.pop((*layer, "adapter_out"))
    return {"params": unflatten_dict(params), "batch_stats": unflatten_dict(stats)}
