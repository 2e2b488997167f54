"""Named tensors: reading them, and checking them against a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
from flax import traverse_util

from depth_jax.errors import UserError
from depth_jax.io.files import PathLike, local_copy

Tensors = dict[str, Any]  # Keyed like "params/encoder/stem/kernel".


def flatten(tree: Mapping[str, Any]) -> Tensors:
    return traverse_util.flatten_dict(dict(tree), sep="/")


def unflatten(tensors: Tensors) -> dict[str, Any]:
    return traverse_util.unflatten_dict(tensors, sep="/")


def nested(tensors: Tensors, part: str) -> Tensors:
    """A network's tensors, named as those of one `part` of another."""
    return {name.replace("/", f"/{part}/", 1): x for name, x in tensors.items()}


def is_backbone(name: str) -> bool:
    """Whether pretrained weights hold this tensor."""
    return name.split("/")[1] == "encoder" and not name.endswith(("adapter_in", "adapter_out"))


def read_tensors(path: PathLike) -> tuple[Tensors, dict[str, str]]:
    """A safetensors file's tensors, with floats as float32, and its metadata."""
    try:
        with local_copy(path) as local, safetensors.safe_open(local, "numpy") as file:
            tensors, metadata = {name: file.get_tensor(name) for name in file.offset_keys()}, file.metadata() or {}
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is not a readable safetensors file: {error}") from error
    return {name: x if x.dtype.kind in "biu" else np.asarray(x, np.float32) for name, x in tensors.items()}, metadata


def check_tensors(found: Tensors, expected: Tensors, origin: object) -> None:
    """Raises one error that lists every missing, extra, misshapen and non-finite tensor."""
    faults = {
        "missing": sorted(expected.keys() - found.keys()),
        "extra": sorted(found.keys() - expected.keys()),
        "misshapen": [
            f"{name} is {found[name].shape}, not {expected[name].shape}"
            for name in sorted(found.keys() & expected.keys())
            if found[name].shape != expected[name].shape
        ],
        "not finite": [name for name, x in sorted(found.items()) if not np.isfinite(x).all()],
    }
    if report := [f"{len(names)} {kind} ({'; '.join(names)})" for kind, names in faults.items() if names]:
        raise UserError(f"The tensors in {origin} do not fit the model: {', '.join(report)}.")
