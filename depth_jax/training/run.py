"""A config's data and teacher, gathered and checked before anything compiles."""

import dataclasses
import math
import random
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from cgn_jax import CGN
from depth_jax.camera import Framing, Size
from depth_jax.config import check_config
from depth_jax.data import Dataset, Frame, fingerprints, open_dataset
from depth_jax.data.encoding import DEPTH_LEVELS, Record
from depth_jax.data.frames import digest, spread
from depth_jax.data.records import DataDir, examples, identify, records
from depth_jax.errors import UserError
from depth_jax.inference.predictor import inference_variables
from depth_jax.io.maps import GUIDES
from depth_jax.model_file import TrainedModel
from depth_jax.models import Model, Variables, build_model, needs_guide_files
from depth_jax.pretrained import PRETRAINED, encoder_name
from depth_jax.training import finetuning, guides
from depth_jax.training.levelling import levelled
from depth_jax.training.step import TrainState
from depth_jax.training.task import PROBE, Task
from depth_jax.training.teacher import Teacher
from depth_jax.training.validation import MOST_FRAMES, Validation
from depth_jax.weights import unflatten


@dataclasses.dataclass(frozen=True)
class Run:
    task: Task
    records: Sequence[Record]
    validation: Validation | None
    tutor: Variables | None
    init: TrainedModel | None
    data: dict[str, Any]  # Describes the frames, for the log and the model file.
    frames: dict[str, Any]  # Recognises those that it trains on and those that it holds out, for the model file.
    cameras: str
    scales: finetuning.Scales | None = None

    def with_scales(self, scales: finetuning.Scales) -> "Run":
        task = dataclasses.replace(self.task, framing=self.task.framing.scaled(scales.training))
        return dataclasses.replace(self, task=task, scales=scales)

    @property
    def starts(self) -> dict[str, TrainedModel]:
        """The starting model as it is, and with its scale corrected. Like any result, both assume the new camera."""
        if not (self.init and self.scales):
            return {"before": self.init} if self.init else {}
        before = finetuning.for_new_camera(self.init, self.task.framing)
        about = before.about | {"data": self.data, "steps": 0, "licences": self._licences} | self.frames
        framing = before.framing.scaled(self.scales.inference)
        rescaled = dataclasses.replace(before, framing=framing, max_depth=self.task.max_depth, about=about)
        return {"before": before, "rescaled": rescaled}

    def trained(self, state: TrainState) -> TrainedModel:
        config = self.task.config
        tensors = {name: x for name, x in jax.device_get(state.tensors).items() if name != PROBE}
        about = {"data": self.data, "steps": int(state.step), "licences": self._licences} | self.frames
        return TrainedModel(config.model, unflatten(tensors), self.task.framing, self.task.max_depth, about)

    def finished(self, state: TrainState) -> TrainedModel:
        """The model with a gain for each input shape."""
        trained, config = self.trained(state), self.task.config
        if len(set(config.data.aspects)) > 1 and config.model.name != "guidenet":
            trained = levelled(trained, self.records)
        return trained

    @property
    def _licences(self) -> dict[str, Any]:
        model, licences = self.task.config.model, dict[str, Any](data=f"the terms of {self.data['name']}")
        if self.init:
            licences["init"] = self.init.about.get("licences")
        elif (encoder := encoder_name(model)) and model.pretrained != "none":
            licences["backbone"] = f"{PRETRAINED[encoder][0].licence} ({PRETRAINED[encoder][0].repo})"
        return licences


def gather(config: ConfigDict, data_dir: DataDir, dataset: Dataset | None = None) -> Run:
    """`dataset` is the config's, if that is open already."""
    init = TrainedModel.load(config.init) if config.init else None
    if init:
        config = finetuning.adopt_network(config, init)
    check_config(config)
    model, (teacher, tutor) = build_model(config, path=config.train.kernels), _teacher(config)
    _check_fit(config, model, teacher)

    options = config.data
    dataset = dataset or open_dataset(
        options.path, depth_scale=options.depth_scale or None, split_file=options.split_file
    )
    frames, held_out, how = dataset.hold_out(options.validation)
    if 0 < options.max_frames < len(frames):
        frames = [frames[i] for i in sorted(random.Random(0).sample(range(len(frames)), options.max_frames))]
    frames, scored = (_with_maps(part, config, model) for part in (frames, spread(held_out, MOST_FRAMES)))
    dataset.check_unit()
    camera, size = statistics.mode((frame.camera, frame.size) for frame in frames)
    framing = Framing.of(camera, size, tuple(options.size), options.view)
    if init and framing.size == init.framing.size:
        config, framing, frames = finetuning.adopt_framing(config, init, frames)

    is_guide = config.model.name == "guidenet"
    task = (guides.GuideTask if is_guide else Task)(config, model, framing, 0.0, teacher)
    stored = records(dataset, frames, _record_size(task, size), data_dir, aliased=config.augment.aliasing > 0)
    reaches = [float(stored[index]["depth_unit"]) * DEPTH_LEVELS for index in spread(range(len(stored)), 50)]
    task = dataclasses.replace(task, max_depth=float(dataset.max_depth or max(reaches)))
    if config.model.name.startswith("bg") and not init and statistics.median(reaches) > 1.05 * config.model.max_depth:
        raise UserError(
            f"The depth reaches {max(reaches):.0f} m, beyond model.max_depth={config.model.max_depth}. Raise that."
        )
    validation = None
    held = examples(dataset, scored, data_dir) if scored else []
    if any(held[index].depth.any() for index in range(len(held))):
        validation = guides.GuideValidation(held) if is_guide else Validation(held)
    elif scored:
        how += ", which have no valid depth to be scored on"
    data = {"name": dataset.name, "frames": len(frames), "held_out": len(held_out), "held_out_by": how}
    data["fingerprint"] = _fingerprint(frames, reaches)
    seen, data["photos_and_depth"] = identify(frames, stored)
    seen = np.concatenate([seen, fingerprints.trained_on(init.about if init else {})])
    known = {"trained_on": fingerprints.encode(seen), "held_out": [frame.key for frame in scored]}
    return Run(task, stored, validation, tutor, init, data, known, dataset.cameras)


def _teacher(config: ConfigDict) -> tuple[Teacher | None, Variables | None]:
    if not config.distill.teacher:
        return None, None
    source = TrainedModel.load(config.distill.teacher)
    teacher = Teacher(build_model(source.config), source.framing)
    if needs_guide_files(teacher.model) or source.config.name == "guidenet":
        raise UserError(f"{config.distill.teacher} cannot teach: a teacher gives depth from the photo alone.")
    return teacher, inference_variables(source.variables, teacher.model)


def _check_fit(config: ConfigDict, model: Model, teacher: Teacher | None) -> None:
    parts = jax.device_count() * config.train.accumulate
    if config.train.batch_size % parts:
        raise UserError(
            f"train.batch_size is {config.train.batch_size}, which {jax.device_count()} devices times "
            f"train.accumulate={config.train.accumulate} do not divide. Make it a multiple of {parts}."
        )
    if teacher and config.distill.hints and not (isinstance(model, CGN) and isinstance(teacher.model, CGN)):
        raise UserError("distill.hints needs a student and a teacher that are both CGNs. Set it to 0.")
    if config.train.cached_views and (jax.process_count() > 1 or not isinstance(model, CGN)):
        raise UserError("train.cached_views is for a CGN on one host. Set it to 0.")


def _with_maps(frames: list[Frame], config: ConfigDict, model: Model) -> list[Frame]:
    folder = Path(config.data.guides or config.data.path).expanduser()
    if config.model.name == "guidenet":
        return [frame.with_maps(folder, ("labels",), guides.read_targets) for frame in frames]
    return [frame.with_maps(folder, GUIDES) for frame in frames] if needs_guide_files(model) else frames


def _record_size(task: Task, frame: Size) -> Size:
    """The resolution that the closest zoom can show, or that smoothing an aliased record needs, and no more."""
    config = task.config
    detail = max(*config.augment.zoom, 1.5 if config.augment.aliasing else 1)
    sides = zip(frame, task.canvas(task.framing.shape(config.data.aspects[0])), config.data.view, strict=True)
    height, width = (min(side, math.ceil(seen * detail / view)) for side, seen, view in sides)
    return height, width


def _fingerprint(frames: Sequence[Frame], reaches: Sequence[float]) -> str:
    """Tells one set of frames from another, or from itself in another unit, wherever it is copied to."""
    facts = [[f"{x:.3g}" for x in reaches], [(frame.name, frame.size, frame.camera) for frame in frames]]
    return digest(repr(facts).encode())
