"""Starting from a trained model, on frames from another camera and of another depth range."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from depth_jax import runtime
from depth_jax.camera import NEAREST, Framing
from depth_jax.config import changed
from depth_jax.data import Frame
from depth_jax.data.batches import Batch, stack
from depth_jax.data.encoding import Record
from depth_jax.data.frames import spread
from depth_jax.errors import UserError
from depth_jax.losses import masked_mean
from depth_jax.model_file import TrainedModel
from depth_jax.models import Variables, guide_arguments
from depth_jax.training.freezing import in_inference_mode
from depth_jax.training.task import Task


def adopt_network(config: ConfigDict, init: TrainedModel) -> ConfigDict:
    if init.config.name == "guidenet" and config.model.name not in ("guidenet", "init"):
        raise UserError(f"{config.init} makes guides, not depth, so a {config.model.name} cannot start from it.")
    config = changed(config, {"data.size": config.data.size if any(config.data.size) else init.framing.size})
    if config.model.name == "init":
        config.model.update(init.config)
    return config


def adopt_framing(
    config: ConfigDict, init: TrainedModel, frames: list[Frame]
) -> tuple[ConfigDict, Framing, list[Frame]]:
    """The model keeps its focal length f0, and trains in the input shape that it would show these frames in."""
    framing = init.framing
    if not framing.calibrated or frames[0].camera.assumed:  # There is then no lens to correct for, now or later.
        framing = dataclasses.replace(framing, calibrated=False)
        frames = [dataclasses.replace(frame, camera=framing.assumed_camera(frame.size)) for frame in frames]
    camera, size = statistics.mode((frame.camera, frame.size) for frame in frames)
    if tuple(config.data.aspects) == (0,):
        config = changed(config, {"data.aspects": (framing.steps_for(size, camera),)})
    return config, dataclasses.replace(framing, relative_focal=camera.focal / max(size)), frames


def unimproved(init: TrainedModel, tried: Framing) -> TrainedModel:
    """The starting model, for a run that never beat it. Like any other result, it assumes the new camera's view."""
    if not (init.framing.calibrated and tried.calibrated):
        return init
    return dataclasses.replace(init, framing=dataclasses.replace(init.framing, relative_focal=tried.relative_focal))


def rescaled(task: Task, init: TrainedModel, records: Sequence[Record]) -> Framing:
    """Takes the model's overall error of scale into its gains, so that learning need not spend its steps on that.

    The error is measured in training mode, since BatchNorm's new statistics alone can halve or double the depth.
    """
    key, shape = jax.random.key(0), task.framing.shape(task.config.data.aspects[0])

    def mean_log_error(variables: Variables, batch: Batch) -> jax.Array:
        views = task.views(batch, None, key, shape)
        inputs, valid = (views["image"], *guide_arguments(views)), views["depth"] > 0
        with in_inference_mode(task.frozen):
            depth: Any = task.model.apply(variables, *inputs, train=True, mutable="batch_stats", rngs=key)[0]
        return masked_mean(jnp.log(jnp.maximum(depth, NEAREST) / jnp.where(valid, views["depth"], 1)), valid)

    sample = [records[index] for index in spread(range(len(records)), 16)]
    error = float(runtime.jit(mean_log_error)(init.variables, stack(sample)))
    # In steps of a tenth, so that a run resumed on other hardware finds the same value.
    correction = math.exp(-round(error, 1))
    return dataclasses.replace(task.framing, gains=tuple(gain * correction for gain in task.framing.gains))
