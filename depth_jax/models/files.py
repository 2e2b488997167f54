"""A trained model as one safetensors file, whose metadata holds all that is needed to run it."""

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath
from ml_collections import ConfigDict

from depth_jax.camera import Framing
from depth_jax.configs import base, with_tuples
from depth_jax.configs.checks import check_config
from depth_jax.errors import UserError
from depth_jax.io.files import PathLike, write_bytes
from depth_jax.models.building import Variables, family_of, variable_shapes
from depth_jax.models.pretrained import PRETRAINED, Backbone, fit_pretrained, read_pretrained
from depth_jax.models.registry import Unregistered
from depth_jax.models.tensors import check_tensors, flatten, is_backbone, read_tensors, unflatten

FORMAT_VERSION = 2
FILE_NAME = "model.safetensors"
SHIPPED = Path(__file__).parents[1] / "shipped"


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    config: ConfigDict  # The `model` section.
    variables: Variables
    framing: Framing
    max_depth: float  # Metres; the farthest it was trained on.
    about: dict[str, Any] = dataclasses.field(default_factory=dict)  # Training data, licences and scores.

    def save(self, path: PathLike, *, half: bool = False, backbone: bool = True) -> None:
        """Writes a self-contained file. A shipped one is in `half` precision, and leaves a `backbone` to the Hub."""
        tensors = {name: np.ascontiguousarray(tensor) for name, tensor in flatten(self.variables).items()}
        card = {
            "format_version": FORMAT_VERSION,
            "model": {key: value for key, value in self.config.to_dict().items() if key != "pretrained"},
            "framing": dataclasses.asdict(self.framing),
            "max_depth": self.max_depth,
            "about": self.about,
        }
        if not backbone:
            card["backbone"] = dataclasses.asdict(PRETRAINED[pretrained_encoder(self.config)][0])
            tensors = {name: tensor for name, tensor in tensors.items() if not is_backbone(name)}
        if half:  # Only matrix products lose precision: BatchNorm can magnify a tiny depthwise kernel a hundredfold.
            tensors = {name: x.astype(np.float16) if _is_matrix(x) else x for name, x in tensors.items()}
        write_bytes(path, safetensors.numpy.save(tensors, metadata={"depth_jax": json.dumps(card)}))

    @classmethod
    def load(cls, model: PathLike) -> "TrainedModel":
        """Opens a shipped model by name, a work directory, a model file, or "hf:OWNER/REPO"."""
        path = find_model(model)
        tensors, metadata = read_tensors(path)
        try:
            card = json.loads(metadata["depth_jax"])
            if card["format_version"] > FORMAT_VERSION:
                raise UserError(f"It has format version {card['format_version']}; upgrade depth-jax.")
            config, max_depth, about = (whole := base.get_config()).model, card["max_depth"], card["about"]
            config.update(with_tuples(card["model"]))  # A setting that is newer than the file keeps its default.
            framing = Framing(**with_tuples(card["framing"]))
            if not (0 < max_depth < math.inf and isinstance(about, dict)):
                raise ValueError
            check_config(whole)
            # Tracing a network for its shapes is a sixth of a short run. The tests do it for the package's own files.
            expected = None if os.fspath(model) in shipped_models() else flatten(variable_shapes(config, framing.size))
        except Unregistered as error:
            raise UserError(f"{path}: {error}") from None
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            cause = error if isinstance(error, UserError) else "Its metadata is missing or damaged."
            raise UserError(f"{path} is not a depth-jax model file that this release can open. {cause}") from error
        if "backbone" in card:
            backbone = Backbone(**card["backbone"]).download(
                "The models general-tiny and indoor-tiny need no download."
            )
            pretrained = read_pretrained(pretrained_encoder(config), backbone)
            tensors |= fit_pretrained(pretrained, expected) if expected else pretrained
        if expected:
            check_tensors(tensors, expected, path)
        return cls(config, unflatten(tensors), framing, max_depth, about)


def pretrained_encoder(config: ConfigDict) -> str:
    """The encoder that a `model` section's network starts from, or ""."""
    return encoder(config) if (encoder := family_of(config).encoder) else ""


def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.safetensors"))}


def find_model(model: PathLike) -> epath.Path:
    name = os.fspath(model)
    if name in shipped_models():
        return epath.Path(shipped_models()[name])
    if name.startswith("hf:"):
        repo, _, revision = name.removeprefix("hf:").partition("@")
        return epath.Path(Backbone(repo, revision or None).download(f"Check that it holds a {FILE_NAME}."))
    path = epath.Path(name).expanduser()
    if path.is_dir() and not (path / FILE_NAME).exists():
        raise UserError(f"{path} holds no {FILE_NAME}. If training was cut short, run the same command to finish it.")
    if not path.exists():
        raise UserError(
            f"No model {name!r}: give {', '.join(shipped_models())}, a work directory, a model file or hf:OWNER/REPO."
        )
    return path / FILE_NAME if path.is_dir() else path


def _is_matrix(tensor: np.ndarray) -> bool:
    return sum(side > 1 for side in tensor.shape) == 2
