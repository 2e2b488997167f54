"""Starting from a trained model, on frames from another camera and of another depth range."""

import dataclasses
import json
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from depth_jax import runtime
from depth_jax.camera import NEAREST, Camera, Framing
from depth_jax.config import changed
from depth_jax.data import Frame
from depth_jax.data.batches import Batch, stack
from depth_jax.data.encoding import Record
from depth_jax.data.frames import check_scale, spread
from depth_jax.errors import UserError
from depth_jax.inference.predictor import Predictor
from depth_jax.io.files import write_text
from depth_jax.io.maps import GUIDES
from depth_jax.losses import masked_mean
from depth_jax.model_file import TrainedModel
from depth_jax.models import Variables, guide_arguments
from depth_jax.training import hosts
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


def for_new_camera(init: TrainedModel, tried: Framing) -> TrainedModel:
    """The starting model, assuming the camera of a run that was framed as `tried`."""
    if not (init.framing.calibrated and tried.calibrated):
        return init
    return dataclasses.replace(init, framing=dataclasses.replace(init.framing, relative_focal=tried.relative_focal))


class Scales(NamedTuple):
    """The factors that remove the starting model's mean log error on training frames.

    They differ, since BatchNorm's new statistics alone can halve or double the depth.
    """

    inference: float
    training: float  # Taken into the run's gains, so that learning need not spend its steps on it.


def measure_scales(task: Task, init: TrainedModel, records: Sequence[Record]) -> Scales:
    inference = math.exp(-_inference_error(for_new_camera(init, task.framing), task.framing, records))
    check_scale(inference, f"{task.config.init} predicts")
    return Scales(inference, math.exp(-_training_error(task, init, records)))


def kept_scales(measured: Scales, path: epath.Path, *, is_resuming: bool) -> Scales:
    """Those that the run began with, which other hardware would not measure to the last bit."""
    with hosts.together():
        if hosts.is_leader() and not (is_resuming and path.exists()):
            if is_resuming:  # A run from before they were stored took its factor in steps of a tenth.
                measured = measured._replace(training=math.exp(round(math.log(measured.training), 1)))
            write_text(path, json.dumps(measured._asdict()))
    try:
        return Scales(**json.loads(path.read_text()))
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is damaged. Delete it to have the scales measured again.") from error


def _inference_error(start: TrainedModel, tried: Framing, records: Sequence[Record]) -> float:
    predictor, errors = Predictor(start, specialize=False), []
    for index in spread(range(len(records)), 64):
        record = records[index]
        (fy, fx), valid = record["focal"].tolist(), record["depth"] > 0
        guides = {name: record[name] for name in GUIDES} if predictor.needs_guides else None
        camera = Camera(fx, fy, 0.0, 0.0, assumed=True) if tried.calibrated and start.framing.calibrated else None
        depth = predictor.predict(record["image"], camera=camera, guides=guides).depth
        errors += [np.log(depth[valid] / (record["depth"][valid] * record["depth_unit"])).mean()] if valid.any() else []
    return float(np.mean(errors)) if errors else 0.0


def _training_error(task: Task, init: TrainedModel, records: Sequence[Record]) -> float:
    key, shape = jax.random.key(0), task.framing.shape(task.config.data.aspects[0])

    def mean_log_error(variables: Variables, batch: Batch) -> jax.Array:
        views = task.views(batch, None, key, shape)
        inputs, valid = (views["image"], *guide_arguments(views)), views["depth"] > 0
        with in_inference_mode(task.frozen):
            depth: Any = task.model.apply(variables, *inputs, train=True, mutable="batch_stats", rngs=key)[0]
        return masked_mean(jnp.log(jnp.maximum(depth, NEAREST) / jnp.where(valid, views["depth"], 1)), valid)

    sample = [records[index] for index in spread(range(len(records)), 16)]
    return float(runtime.jit(mean_log_error)(init.variables, stack(sample)))
