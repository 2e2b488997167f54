"""The values that each setting may take. Registered names are checked as they are looked up."""

import json
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from depth_jax.camera import MOST_INPUT_PIXELS, STRIDE
from depth_jax.configs import base, leaves_of
from depth_jax.errors import UserError, choose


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
         "data.max_frames", "stages.geometry_steps", "train.profile_steps", "loss.error_weight", "loss.sky_weight"),
        "0 or more", lambda x: x >= 0,
    ),
    (
        ("augment.mirror", "augment.collage", "augment.blend", "augment.color", "augment.aliasing", "distill.weight",
         "augment.occlusion", "augment.veil", "train.freeze_statistics"),
        "a number from 0 to 1", lambda x: 0 <= x <= 1,
    ),
    (("data.validation", "model.drop_path"), "at least 0 and below 1", lambda x: 0 <= x < 1),
    (("data.size", "model.guides.size"), "a height and a width of 32 or more, such as 224x288, up to 2048x2048 in area",
     lambda x: _pair(x, lambda side: isinstance(side, int) and side >= STRIDE) and x[0] * x[1] <= MOST_INPUT_PIXELS),
    (("model.grid.widths",), "one or more widths", lambda x: bool(x) and min(x) > 0),
    (("model.inputs",), "some of geometry, rgb, segmentation and edges",
     lambda x: bool(x) and set(x) <= {"geometry", "rgb", "segmentation", "edges"}),
    (("model.maps",), "some of error and sky", lambda x: set(x) <= {"error", "sky"}),
    (("data.view",), "two shares above 0, up to 1", lambda x: _pair(x, lambda share: 0 < share <= 1)),
    (("data.aspects",), "one or more steps from -4 to 4", lambda x: bool(x) and set(x) <= set(range(-4, 5))),
    (("augment.zoom",), "the least and the most, above 0", lambda x: len(x) == 2 and 0 < x[0] <= x[1]),
    (("model.skips",), "strides from 2 and 4", lambda x: set(x) <= {2, 4}),
    (("model.unet_hidden",), "three widths", lambda x: len(x) == 3),
    (("model.tail.size",), "an odd number", lambda x: x > 0 and x % 2 == 1),
]  # fmt: skip
_CHOICES = {
    "model.upsampler.stretch": ("nearest", "linear"),
    "model.upsampler.branch": ("separable", "dense3"),
    "model.grid.features": ("mean", "homogeneous"),
    "model.grid.color": ("rgb", "gray"),
    "model.grid.slice": ("trilinear", "nearest"),
    "model.guides.source": ("guidenet", "files"),
}


def check_config(config: ConfigDict) -> None:
    leaves = leaves_of(config)
    if (config.init or config.model.name == "init") and not any(config.data.size):
        leaves["data.size"] = STRIDE, STRIDE  # It is not known until `init` is read.
    for keys, expected, test in _RULES:
        for key in keys:
            if not test(leaves[key]):
                raise UserError(f"{key} is {leaves[key]!r}; expected {expected}.")
    for key, known in _CHOICES.items():
        choose(key, leaves[key], dict.fromkeys(known))
    for name, options in config.data.sets.items():
        _check_set(f"data.sets.{name}", options)
    try:
        json.dumps(leaves)
    except TypeError as error:
        raise UserError(f"Files store a config, so its options must be numbers, text or tuples: {error}.") from None
    if config.augment.blend and (config.distill.once or not config.distill.teacher):
        raise UserError(
            "augment.blend makes images with no true depth; set distill.teacher and not distill.once, or set it to 0."
        )


def _check_set(name: str, options: Any) -> None:
    if not isinstance(options, ConfigDict):
        raise UserError(f"{name} is {options!r}; expected a dict with some of {', '.join(base.SET)}.")
    for key, value in options.items():
        is_number = isinstance(example := choose(f"key of {name}:", key, base.SET), float)
        if not isinstance(value, int | float if is_number else type(example)):
            raise UserError(f"{name}.{key} is {value!r}; expected a value like {example!r}.")
        if is_number and not (0 < options[key] < float("inf") or value == example):
            raise UserError(f"{name}.{key} is {value!r}; expected a number above 0.")
