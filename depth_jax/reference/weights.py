"""Our tensors under PyTorch's names and layouts."""

from collections.abc import Collection, Mapping

import numpy as np
import torch

from depth_jax.errors import UserError

_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


def torch_names(names: Collection[str]) -> dict[str, str]:
    """From names like "params/decoder/stem/project/kernel" to ones like "decoder.stem.project.conv.weight"."""
    converted = {}
    for name in names:
        _, *layer, leaf = name.split("/")
        if all("/".join(["params", *layer, sibling]) in names for sibling in ("kernel", "scale")):
            layer.append("conv" if leaf == "kernel" else "norm")
        converted[name] = ".".join([*layer, _LEAVES.get(leaf, leaf)])
    return converted


def state_dict(tensors: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    def convert(name: str) -> torch.Tensor:
        array = np.asarray(tensors[name])
        return torch.from_numpy((np.moveaxis(array, (-1, -2), (0, 1)) if name.endswith("/kernel") else array).copy())

    return {key: convert(name) for name, key in torch_names(tensors).items()}


def load(module: torch.nn.Module, tensors: Mapping[str, np.ndarray]) -> None:
    """Fills `module`, and fails unless the two have exactly the same tensors."""
    counters = {name: x for name, x in module.state_dict().items() if name.endswith("num_batches_tracked")}
    try:
        module.load_state_dict(state_dict(tensors) | counters)
    except RuntimeError as error:
        raise UserError(f"The twin's layers are not the model's. {' '.join(str(error).split())}") from None
