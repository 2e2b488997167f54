"""Finding, overriding and checking configs."""

import copy
import inspect
import os
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from depth_jax.camera import MOST_INPUT_PIXELS, STRIDE
from depth_jax.errors import UserError, choose

PACKAGED = Path(__file__).parent / "configs"


def packaged_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PACKAGED.glob("[a-z]*.py")) if path.stem != "base"}


def variants(name: str) -> list[str]:
    """Every full name of a packaged config."""
    known = runpy.run_path(str(packaged_configs()[name])).get("VARIANTS", ())
    return [f"{name}:{variant}" for variant in known] or [name]


def load_config(name: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads "FILE.py" or a packaged "NAME", either with an optional ":VARIANT", then sets dotted keys.

    An override that is a string is parsed as on the command line.
    """
    source, colon, variant = str(name).rpartition(":")
    if not colon or not variant.isidentifier():  # No variant, though perhaps a drive letter.
        source, variant = str(name), ""
    path = Path(source) if source.endswith(".py") else choose("config", source, packaged_configs())
    if not path.is_file():
        raise UserError(f"{path} does not exist. The packaged configs are {', '.join(packaged_configs())}.")
    get_config = runpy.run_path(str(path)).get("get_config")
    if not get_config:
        raise UserError(f"{path} must define get_config().")
    if variant and not inspect.signature(get_config).parameters:
        raise UserError(f"{source} has no variants; leave out ':{variant}'.")
    config = get_config(variant) if variant else get_config()
    for key, value in (overrides or {}).items():
        _override(config, key, value)
    return config


def changed(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """A copy with these dotted keys set."""
    config = copy.deepcopy(config)
    config.update_from_flattened_dict(changes)
    return config


def _leaves(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for key, value in config.items():
        leaves |= _leaves(value, f"{prefix}{key}.") if isinstance(value, ConfigDict) else {prefix + key: value}
    return leaves


def _override(config: ConfigDict, key: str, value: Any) -> None:
    leaves = _leaves(config)
    if key not in leaves:
        section = key.split(".")[0]
        known = [name for name in leaves if name.split(".")[0] == section] or list(config)
        raise UserError(f"Unknown config key {key!r}; choose from {', '.join(known)}.")
    try:
        config.update_from_flattened_dict({key: _parse(value, leaves[key]) if isinstance(value, str) else value})
    except (TypeError, ValueError, SyntaxError, KeyError):
        raise UserError(f"{key} cannot be {value!r}; expected a value like {leaves[key]!r}.") from None


def _parse(text: str, example: Any) -> Any:
    """Reads `text` as the type of `example`. A tuple may be written (1, 2), 1,2 or 1x2."""
    if isinstance(example, str):
        return text
    if isinstance(example, bool):
        return {"true": True, "false": False}[text.lower()]
    if not isinstance(example, tuple):
        return type(example)(text)
    text = text.strip("()[] ")
    if not example or isinstance(example[0], str):
        return tuple(item.strip("'\" ") for item in text.split(",") if item.strip())
    return tuple(type(example[0])(item) for item in text.lower().replace("x", ",").split(",") if item.strip())


def _pair(x: Any, test: Callable[[Any], bool]) -> bool:
    return len(x) == 2 and all(map(test, x))


_RULES: list[tuple[tuple[str, ...], str, Callable[[Any], bool]]] = [
    (
        ("train.steps", "train.batch_size", "train.accumulate", "train.checkpoint_every", "train.log_every",
         "train.validate_every", "optimizer.learning_rate", "optimizer.stages", "model.width", "model.tail.features",
         "model.upsampler.features", "model.upsampler.hidden", "model.grid.spatial_step", "model.grid.range_step",
         "model.max_depth", "stages.guides_steps", "stages.geometry_rate"),
        "a number above 0", lambda x: 0 < x < float("inf"),
    ),
    (
        ("seed", "train.cached_views", "model.adapter_rank", "model.tail.hidden", "optimizer.warmup_steps",
         "optimizer.weight_decay", "optimizer.encoder_rate", "optimizer.clip_norm", "distill.hints",
         "data.max_frames", "stages.geometry_steps", "train.profile_steps"),
        "0 or more", lambda x: x >= 0,
    ),
    (
        ("augment.mirror", "augment.collage", "augment.blend", "augment.color", "augment.aliasing", "distill.weight"),
        "a number from 0 to 1", lambda x: 0 <= x <= 1,
    ),
    (("data.validation", "model.drop_path"), "at least 0 and below 1", lambda x: 0 <= x < 1),
    (("data.size", "model.guides.size"), "a height and a width of 32 or more, such as 224x288, up to 2048x2048 in area",
     lambda x: _pair(x, lambda side: isinstance(side, int) and side >= STRIDE) and x[0] * x[1] <= MOST_INPUT_PIXELS),
    (("model.grid.widths",), "one or more widths", lambda x: bool(x) and min(x) > 0),
    (("model.inputs",), "some of geometry, rgb, segmentation and edges",
     lambda x: bool(x) and set(x) <= {"geometry", "rgb", "segmentation", "edges"}),
    (("data.view",), "two shares above 0, up to 1", lambda x: _pair(x, lambda share: 0 < share <= 1)),
    (("data.aspects",), "one or more steps from -4 to 4", lambda x: bool(x) and set(x) <= set(range(-4, 5))),
    (("augment.zoom",), "the least and the most, above 0", lambda x: len(x) == 2 and 0 < x[0] <= x[1]),
    (("model.skips",), "strides from 2 and 4", lambda x: set(x) <= {2, 4}),
    (("model.unet_hidden",), "three widths", lambda x: len(x) == 3),
    (("model.tail.size",), "an odd number", lambda x: x > 0 and x % 2 == 1),
]  # fmt: skip
_CHOICES = {
    "model.name": ("cgn", "bgunet", "bgesunet", "guidenet", "init"),
    "model.upsampler.stretch": ("nearest", "linear"),
    "model.upsampler.branch": ("separable", "dense3"),
    "model.grid.features": ("mean", "homogeneous"),
    "model.grid.color": ("rgb", "gray"),
    "model.grid.slice": ("trilinear", "nearest"),
    "model.guides.source": ("guidenet", "files"),
    "train.kernels": ("auto", "plain", "fused"),
    "loss.name": ("l1_ssim", "log_gradient", "mse"),
    "optimizer.name": ("sgd", "adamw"),
    "optimizer.schedule": ("staircase", "cosine"),
}


def check_config(config: ConfigDict) -> None:
    leaves = _leaves(config)
    if (config.init or config.model.name == "init") and not any(config.data.size):
        leaves["data.size"] = STRIDE, STRIDE  # It is not known until `init` is read.
    for keys, expected, test in _RULES:
        for key in keys:
            if not test(leaves[key]):
                raise UserError(f"{key} is {leaves[key]!r}; expected {expected}.")
    for key, known in _CHOICES.items():
        choose(key, leaves[key], dict.fromkeys(known))
    if config.model.name in ("cgn", "bgesunet") and any(side % STRIDE for side in config.data.size):
        raise UserError(f"data.size is {config.data.size}; expected multiples of {STRIDE}, such as 224x288.")
    if config.augment.blend and not config.distill.teacher:
        raise UserError("augment.blend makes images with no true depth; set distill.teacher, or augment.blend=0.")
