"""A config's data, starting model and teacher, found and checked before anything compiles."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grain
import jax
import numpy as np
from ml_collections import ConfigDict

from depth_jax import runtime
from depth_jax.camera import Camera, Framing, Size
from depth_jax.configs import changed, with_tuples
from depth_jax.configs.checks import check_config
from depth_jax.data import Dataset, Example, Frame, fingerprints
from depth_jax.data.augment import overlap
from depth_jax.data.encoding import Record
from depth_jax.data.frames import spread
from depth_jax.data.records import DataDir, records
from depth_jax.data.sky import with_sky
from depth_jax.errors import UserError
from depth_jax.evaluation.calibration import calibrated
from depth_jax.inference.predictor import Predictor
from depth_jax.io.maps import GUIDES
from depth_jax.models import LOSSES, Variables, build_model, family_of, unflatten
from depth_jax.models.building import input_names, usable_kernels
from depth_jax.models.files import TrainedModel, pretrained_encoder
from depth_jax.models.pretrained import PRETRAINED
from depth_jax.training.labelling import labelled
from depth_jax.training.sets import Split, TrainingSet, open_splits, store
from depth_jax.training.step import TrainState
from depth_jax.training.task import PROBE, Task

MOST_CALIBRATED = 48  # Frames.
NEEDS = "train.freeze", "train.freeze_statistics"  # The settings that a model file may ask of its fine-tuning.


@dataclasses.dataclass(frozen=True)
class Run:
    task: Task
    sets: Sequence[TrainingSet]
    init: TrainedModel | None
    about: dict[str, Any]  # For the model file. Its "data" describes the frames.

    @functools.cached_property
    def frames(self) -> Sequence[Frame]:
        return [frame for part in self.sets for frame in part.split.frames]

    @functools.cached_property
    def records(self) -> Sequence[Record]:
        return _joined([part.records for part in self.sets])

    @functools.cached_property
    def held_out(self) -> Sequence[Example]:
        return _joined([part.held_out for part in self.sets if part.held_out])

    def weights(self, shape: Size) -> np.ndarray | None:
        """How often to draw each frame of several sets. It comes more often in the shapes that it fills."""
        if not self.task.config.data.sets:
            return None
        sides = np.array([np.divide(frame.size, (frame.camera.fy, frame.camera.fx)) for frame in self.frames])
        return np.concatenate([part.split.weights() for part in self.sets]) * overlap(sides.T, shape, self.task.framing)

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
        """That have statistics of their own, and so need gains of their own."""
        return len(set(self.task.config.data.aspects)) > 1 and not self.task.config.train.freeze_statistics

    @property
    def has_new_encoder(self) -> bool:
        """Whether it takes only the rest of a CGN from `init`."""
        return bool(self.init and self.init.config.encoder != self.task.config.model.encoder)

    @property
    def is_fine_tuning(self) -> bool:
        """Whether it adapts a depth model to one data set, where a new scale may be most of what there is to learn."""
        if not self.init or self.task.objective or self.task.config.data.sets:
            return False
        return all(self.init.config[key] == self.task.config.model[key] for key in ("encoder", "maps", "camera"))

    @functools.cached_property
    def starts(self) -> dict[str, TrainedModel]:
        """The starting model as it is, and calibrated. Like any result, both assume the new camera."""
        if not (self.init and self.is_fine_tuning):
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
    model = build_model(config, path=config.train.kernels, product_dtype=runtime.best_product_dtype())
    teacher = _load_teacher(config)
    live_teacher = None if config.distill.once else teacher
    _check_fit(config, [model, live_teacher.model] if live_teacher else [model])

    splits = [_with_maps(split, config) for split in open_splits(config, dataset)]
    framing = Framing.of(*_usual_camera(splits[0].frames), tuple(config.data.size), config.data.view)
    if init and framing.size == init.framing.size:
        config, framing, frames = _adopt_framing(config, init.framing, splits[0].frames)
        splits[0] = dataclasses.replace(splits[0], frames=frames)
    task = Task(config, model, framing, 0.0, live_teacher)
    height, width = map(max, zip(*(_record_size(task, *_usual_camera(x.frames)) for x in splits), strict=True))
    if teacher and config.distill.once:
        splits = [labelled(split, teacher, (height, width), data_dir) for split in splits]
    sets = [store(split, (height, width), data_dir, aliased=config.augment.aliasing > 0) for split in splits]
    task = dataclasses.replace(task, max_depth=max(part.max_depth for part in sets))
    reach = max(part.typical_reach for part in sets)
    if family_of(config).bounded and not init and reach > 1.05 * config.model.max_depth:
        raise UserError(
            f"The depth reaches {reach:.0f} m, beyond model.max_depth={config.model.max_depth}. Raise that."
        )
    return Run(task, sets, init, _about(config, sets, init, teacher))


def _load_teacher(config: ConfigDict) -> Predictor | None:
    if not config.distill.teacher:
        return None
    dtype = runtime.best_product_dtype() if config.distill.once else None
    teacher = Predictor(TrainedModel.load(config.distill.teacher), dtype=dtype)
    if teacher.needs_guides:
        raise UserError(f"{config.distill.teacher} cannot teach: a teacher gives depth from the photo alone.")
    return teacher


def _usual_camera(frames: Sequence[Frame]) -> tuple[Camera, Size]:
    return statistics.mode((frame.camera, frame.size) for frame in frames)


def _joined(parts: Sequence[Any]) -> Any:
    sources = [grain.MapDataset.source(part) for part in parts]
    return grain.MapDataset.concatenate(sources) if len(parts) > 1 else next(iter(parts), [])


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
        needs = with_tuples(init.about.get("needs", {}))
        config = changed(config, {key: needs[key] for key in NEEDS if key in needs and not config[key]})
    if config.model.name != init.config.name:
        raise UserError(f"{config.init} is a {init.config.name}, so a {config.model.name} cannot start from it.")
    return config


def _adopt_framing(
    config: ConfigDict, framing: Framing, frames: Sequence[Frame]
) -> tuple[ConfigDict, Framing, Sequence[Frame]]:
    """The model keeps its focal length f0, and trains in the input shape that it would show these frames in."""
    if not framing.calibrated or frames[0].camera.assumed:  # There is then no lens to correct for, now or later.
        framing = dataclasses.replace(framing, calibrated=False)
        frames = [dataclasses.replace(frame, camera=framing.assumed_camera(frame.size)) for frame in frames]
    if config.train.freeze_statistics and config.data.sets:  # Every shape is about to learn the same scale.
        framing = dataclasses.replace(framing, gains=(1.0,) * len(framing.gains))
    camera, size = _usual_camera(frames)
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
    if len(models) > 1 and config.distill.hints and not all(hasattr(model, "encode") for model in models):
        raise UserError(
            "distill.hints needs a student and a teacher with an `encode` method, as a CGN has. Set it to 0."
        )
    if config.train.cached_views and jax.process_count() > 1:
        raise UserError("train.cached_views is for one host. Set it to 0.")


def _with_maps(split: Split, config: ConfigDict) -> Split:
    folder, objective = Path(config.data.guides or config.data.path).expanduser(), family_of(config).objective

    def add(frames: Sequence[Frame]) -> Sequence[Frame]:
        if objective:
            return [frame.with_maps(folder, objective.maps, objective.read) for frame in frames]
        return [frame.with_maps(folder, GUIDES) for frame in frames] if {*GUIDES} & {*input_names(config)} else frames

    frames = add(split.frames)
    if "sky" in config.model.maps:
        frames = with_sky(frames, Path(config.data.sky).expanduser() if config.data.sky else None)
    return dataclasses.replace(split, frames=frames, held_out=add(split.held_out))


def _record_size(task: Task, camera: Camera, frame: Size) -> Size:
    """The resolution that the closest zoom can show, or that smoothing an aliased record needs, and no more."""
    config = task.config
    detail = max(*config.augment.zoom, 1.5 if config.augment.aliasing else 1)
    steps = task.framing.steps_for(frame, camera) if config.data.sets else config.data.aspects[0]
    sides = zip(frame, task.canvas(task.framing.shape(steps)), config.data.view, strict=True)
    height, width = (min(side, math.ceil(seen * detail / view)) for side, seen, view in sides)
    return height, width


def _about(
    config: ConfigDict, sets: Sequence[TrainingSet], init: TrainedModel | None, teacher: Predictor | None
) -> dict[str, Any]:
    terms = {part.split.name: part.split.terms or f"the terms of {part.split.dataset.name}" for part in sets}
    data = {"sets": {part.split.name: part.about for part in sets}} if config.data.sets else sets[0].about
    licences: dict[str, Any] = {"data": terms if config.data.sets else terms[sets[0].split.name]}
    if init:
        licences["init"] = init.about.get("licences")
    is_new = not init or init.config.encoder != config.model.encoder
    if is_new and (encoder := pretrained_encoder(config.model)) in PRETRAINED and config.model.pretrained != "none":
        licences["backbone"] = "{0.licence} ({0.repo})".format(PRETRAINED[encoder][0])
    seen = np.concatenate([*(part.seen for part in sets), fingerprints.trained_on(init.about if init else {})])
    about: dict[str, Any] = {"data": data, "licences": licences, "trained_on": fingerprints.encode(seen)}
    about["held_out"] = [frame.key for part in sets for frame in part.split.scored]
    if teacher:
        about["teacher"], licences["teacher"] = Path(config.distill.teacher).stem, teacher.about.get("licences")
    needs = dict(init.about.get("needs", {}) if init else {})
    if config.train.freeze_statistics:  # Its weights no longer suit a batch's own statistics.
        needs["train.freeze_statistics"] = 1.0
    return about | {"needs": needs}
