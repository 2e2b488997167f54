"""A config's data, starting model and teacher, found and checked before anything compiles."""

import dataclasses
import functools
import math
import random
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from depth_jax.camera import Framing, Size
from depth_jax.configs import changed
from depth_jax.configs.checks import check_config
from depth_jax.data import Dataset, Example, Frame, fingerprints, open_dataset
from depth_jax.data.encoding import DEPTH_LEVELS, Record
from depth_jax.data.frames import digest, spread
from depth_jax.data.records import DataDir, examples, identify, records
from depth_jax.errors import UserError
from depth_jax.evaluation.calibration import calibrated
from depth_jax.inference.predictor import Predictor
from depth_jax.io.maps import GUIDES
from depth_jax.models import LOSSES, Variables, build_model, family_of, unflatten
from depth_jax.models.building import input_names, usable_kernels
from depth_jax.models.files import TrainedModel, pretrained_encoder
from depth_jax.models.pretrained import PRETRAINED
from depth_jax.training.step import TrainState
from depth_jax.training.task import PROBE, Task

MOST_HELD_OUT, MOST_CALIBRATED = 200, 48  # Frames.


@dataclasses.dataclass(frozen=True)
class Run:
    task: Task
    frames: Sequence[Frame]
    records: Sequence[Record]
    held_out: Sequence[Example]  # Empty if there is nothing to score.
    init: TrainedModel | None
    about: dict[str, Any]  # For the model file. Its "data" describes the frames.
    cameras: str

    def trained(self, state: TrainState) -> TrainedModel:
        tensors = {name: x for name, x in jax.device_get(state.tensors).items() if name != PROBE}
        return self.model(unflatten(tensors), int(state.step))

    def model(self, variables: Variables, steps: int = 0) -> TrainedModel:
        task = self.task
        return TrainedModel(task.config.model, variables, task.framing, task.max_depth, self.about | {"steps": steps})

    def calibrated(self, model: TrainedModel) -> TrainedModel:
        sample = [frame.decode(self.task.max_depth) for frame in spread(self.frames, MOST_CALIBRATED)]
        return calibrated(model, sample, each_shape=model.about["steps"] > 0 and self.has_several_shapes)

    def with_gain(self, gain: float) -> "Run":
        """Its models' depth is `gain` times as far, and so they learn targets that much nearer."""
        framing = dataclasses.replace(self.task.framing, gains=tuple(gain * x for x in self.task.framing.gains))
        return dataclasses.replace(self, task=dataclasses.replace(self.task, framing=framing))

    @property
    def has_several_shapes(self) -> bool:
        return len(set(self.task.config.data.aspects)) > 1

    @functools.cached_property
    def starts(self) -> dict[str, TrainedModel]:
        """The starting model as it is, and calibrated. Like any result, both assume the new camera."""
        if not self.init or self.task.objective:
            return {}
        framing, new = self.init.framing, self.task.framing
        if framing.calibrated and new.calibrated:
            framing = dataclasses.replace(framing, relative_focal=new.relative_focal)
        before = dataclasses.replace(self.init, framing=framing, about=self.init.about | self.about | {"steps": 0})
        return {
            "before": before,
            "rescaled": self.calibrated(dataclasses.replace(before, max_depth=self.task.max_depth)),
        }


def prepare_run(config: ConfigDict, data_dir: DataDir, dataset: Dataset | None = None) -> Run:
    """`dataset` is the config's, if that is open already."""
    init = TrainedModel.load(config.init) if config.init else None
    config = _adopt_network(config, init) if init else config
    check_config(config)
    config = changed(config, {"train.kernels": usable_kernels(config.train.kernels)})
    model, family = build_model(config, path=config.train.kernels), family_of(config)
    teacher = Predictor.load(config.distill.teacher) if config.distill.teacher else None
    if teacher and teacher.needs_guides:
        raise UserError(f"{config.distill.teacher} cannot teach: a teacher gives depth from the photo alone.")
    _check_fit(config, [model, teacher.model] if teacher else [model])

    options = config.data
    dataset = dataset or open_dataset(
        options.path, depth_scale=options.depth_scale or None, split_file=options.split_file
    )
    frames, held_out, how = dataset.hold_out(options.validation)
    if 0 < options.max_frames < len(frames):
        frames = [frames[i] for i in sorted(random.Random(0).sample(range(len(frames)), options.max_frames))]
    frames, scored = (_with_maps(part, config) for part in (frames, spread(held_out, MOST_HELD_OUT)))
    dataset.check_unit()
    camera, size = statistics.mode((frame.camera, frame.size) for frame in frames)
    framing = Framing.of(camera, size, tuple(options.size), options.view)
    if init and framing.size == init.framing.size:
        config, framing, frames = _adopt_framing(config, init.framing, frames)

    task = Task(config, model, framing, 0.0, teacher)
    stored = records(dataset, frames, _record_size(task, size), data_dir, aliased=config.augment.aliasing > 0)
    reaches = [float(stored[index]["depth_unit"]) * DEPTH_LEVELS for index in spread(range(len(stored)), 50)]
    task = dataclasses.replace(task, max_depth=float(dataset.max_depth or max(reaches)))
    if family.bounded and not init and statistics.median(reaches) > 1.05 * config.model.max_depth:
        raise UserError(
            f"The depth reaches {max(reaches):.0f} m, beyond model.max_depth={config.model.max_depth}. Raise that."
        )
    held = examples(dataset, scored, data_dir) if scored else []
    if scored and not any(held[index].depth.any() for index in range(len(held))):
        held, how = [], how + ", which have no valid depth to be scored on"

    data = {"name": dataset.name, "frames": len(frames), "held_out": len(held_out), "held_out_by": how}
    # This tells one set of frames from another, or from itself in another unit, wherever it is copied to.
    facts = [[f"{x:.3g}" for x in reaches], [(frame.name, frame.size, frame.camera) for frame in frames]]
    data["fingerprint"] = digest(repr(facts).encode())
    seen, data["photos_and_depth"] = identify(frames, stored)
    seen = np.concatenate([seen, fingerprints.trained_on(init.about if init else {})])
    about = {"data": data, "licences": _licences(config, dataset, init), "trained_on": fingerprints.encode(seen)}
    about["held_out"] = [frame.key for frame in scored]
    return Run(task, frames, stored, held, init, about, dataset.cameras)


def make_records(dataset: Dataset, config: ConfigDict, data_dir: DataDir) -> list[str]:
    """Makes what `train` with this config and `evaluate` would, and names the splits that there were frames for."""
    made = [split for split in ("train", "test") if any(frame.split in (split, None) for frame in dataset.frames)]
    if "train" in made:
        prepare_run(config, data_dir, dataset)
    if "test" in made:
        records(dataset, dataset.split("test"), None, data_dir)
    return made


def _adopt_network(config: ConfigDict, init: TrainedModel) -> ConfigDict:
    config = changed(config, {"data.size": config.data.size if any(config.data.size) else init.framing.size})
    if config.model.name == "init":
        config.model.update(init.config)
    if config.model.name != init.config.name:
        raise UserError(f"{config.init} is a {init.config.name}, so a {config.model.name} cannot start from it.")
    return config


def _adopt_framing(
    config: ConfigDict, framing: Framing, frames: list[Frame]
) -> tuple[ConfigDict, Framing, list[Frame]]:
    """The model keeps its focal length f0, and trains in the input shape that it would show these frames in."""
    if not framing.calibrated or frames[0].camera.assumed:  # There is then no lens to correct for, now or later.
        framing = dataclasses.replace(framing, calibrated=False)
        frames = [dataclasses.replace(frame, camera=framing.assumed_camera(frame.size)) for frame in frames]
    camera, size = statistics.mode((frame.camera, frame.size) for frame in frames)
    if tuple(config.data.aspects) == (0,):
        config = changed(config, {"data.aspects": (framing.steps_for(size, camera),)})
    return config, dataclasses.replace(framing, relative_focal=camera.focal / max(size)), frames


def _check_fit(config: ConfigDict, models: Sequence[Any]) -> None:
    LOSSES.check(config.loss.name, config.loss.options, given=2)
    parts = jax.device_count() * config.train.accumulate
    if config.train.batch_size % parts:
        raise UserError(
            f"train.batch_size is {config.train.batch_size}, which {jax.device_count()} devices times "
            f"train.accumulate={config.train.accumulate} do not divide. Make it a multiple of {parts}."
        )
    if config.distill.teacher and config.distill.hints and not all(hasattr(model, "encode") for model in models):
        raise UserError(
            "distill.hints needs a student and a teacher with an `encode` method, as a CGN has. Set it to 0."
        )
    if config.train.cached_views and jax.process_count() > 1:
        raise UserError("train.cached_views is for one host. Set it to 0.")


def _with_maps(frames: list[Frame], config: ConfigDict) -> list[Frame]:
    folder = Path(config.data.guides or config.data.path).expanduser()
    if objective := family_of(config).objective:
        return [frame.with_maps(folder, objective.maps, objective.read) for frame in frames]
    return [frame.with_maps(folder, GUIDES) for frame in frames] if {*GUIDES} & {*input_names(config)} else frames


def _record_size(task: Task, frame: Size) -> Size:
    """The resolution that the closest zoom can show, or that smoothing an aliased record needs, and no more."""
    config = task.config
    detail = max(*config.augment.zoom, 1.5 if config.augment.aliasing else 1)
    sides = zip(frame, task.canvas(task.framing.shape(config.data.aspects[0])), config.data.view, strict=True)
    height, width = (min(side, math.ceil(seen * detail / view)) for side, seen, view in sides)
    return height, width


def _licences(config: ConfigDict, dataset: Dataset, init: TrainedModel | None) -> dict[str, Any]:
    licences: dict[str, Any] = {"data": f"the terms of {dataset.name}"}
    if init:
        licences["init"] = init.about.get("licences")
    elif (encoder := pretrained_encoder(config.model)) in PRETRAINED and config.model.pretrained != "none":
        licences["backbone"] = "{0.licence} ({0.repo})".format(PRETRAINED[encoder][0])
    return licences
