"""Our tensors under PyTorch's names and layouts."""

from collections.abc import Mapping

import numpy as np
import torch

_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


def state_dict(tensors: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    """Takes names like "params/decoder/stem/project/kernel"."""
    converted = {}
    for name, tensor in tensors.items():
        _, *layer, leaf = name.split("/")
        if all("/".join(["params", *layer, sibling]) in tensors for sibling in ("kernel", "scale")):
            layer.append("conv" if leaf == "kernel" else "norm")
        array = np.array(tensor)
        if leaf == "kernel":
            array = np.moveaxis(array, (-1, -2), (0, 1))
        converted[".".join([*layer, _LEAVES.get(leaf, leaf)])] = torch.from_numpy(array).contiguous()
    return converted


def load(module: torch.nn.Module, tensors: Mapping[str, np.ndarray]) -> None:
    """Fills `module`, and fails unless the two have exactly the same tensors."""
    counters = {name: x for name, x in module.state_dict().items() if name.endswith("num_batches_tracked")}
    module.load_state_dict(state_dict(tensors) | counters)
