"""A config's data, teacher and starting weights, gathered and checked before anything compiles."""

import dataclasses
import hashlib
import math
import statistics
from collections.abc import Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from depth_jax.camera import Framing
from depth_jax.config import check_config
from depth_jax.data import Dataset, Example, Frame, open_dataset
from depth_jax.data.records import DEPTH_LEVELS, DataDir, Record, examples, records
from depth_jax.errors import UserError
from depth_jax.inference.predictor import inference_variables
from depth_jax.model_file import TrainedModel
from depth_jax.models import Variables, build_model, variable_shapes
from depth_jax.pretrained import PRETRAINED, find_pretrained, read_pretrained
from depth_jax.training.step import TrainState
from depth_jax.training.task import PROBE, Task
from depth_jax.training.teacher import Teacher
from depth_jax.training.validation import spread
from depth_jax.weights import Tensors, check_tensors, flatten, is_backbone, unflatten

FARTHEST = 500.0  # Metres. A typical frame that reaches beyond this is in another unit.


@dataclasses.dataclass(frozen=True)
class Run:
    task: Task
    records: Sequence[Record]
    validation: Sequence[Example]
    pretrained: Tensors
    tutor: Variables | None
    data: dict[str, Any]  # Describes the frames, for the log and the model file.

    def trained(self, state: TrainState, **scores: Any) -> TrainedModel:
        config = self.task.config
        tensors = {name: x for name, x in jax.device_get(state.tensors).items() if name != PROBE}
        licences = {"data": f"the terms of {self.data['name']}"}
        if self.pretrained:
            backbone = PRETRAINED[config.model.encoder][0]
            licences["backbone"] = f"{backbone.licence} ({backbone.repo})"
        about = {"data": self.data, "steps": int(state.step), "licences": licences, "scores": scores}
        model = ConfigDict({key: value for key, value in config.model.to_dict().items() if key != "pretrained"})
        return TrainedModel(model, unflatten(tensors), self.task.framing, self.task.max_depth, about)


def gather(config: ConfigDict, data_dir: DataDir) -> Run:
    check_config(config)
    model = build_model(config)
    parts = jax.device_count() * config.train.accumulate
    if config.train.batch_size % parts:
        raise UserError(
            f"train.batch_size is {config.train.batch_size}, which {jax.device_count()} devices times "
            f"train.accumulate={config.train.accumulate} do not divide. Make it a multiple of {parts}."
        )
    dataset = open_dataset(config.data.path, depth_scale=config.data.depth_scale or None)
    frames, held_out, how = dataset.hold_out(config.data.validation)
    usual = statistics.mode((frame.camera, frame.size) for frame in frames)
    framing = Framing.of(*usual, tuple(config.data.size), config.data.view)

    teacher = tutor = None
    if config.distill.teacher:
        source = TrainedModel.load(config.distill.teacher)
        teacher = Teacher(build_model(source.config), source.framing)
        tutor = inference_variables(source.variables, teacher.model)
    pretrained = _pretrained(config.model)

    task = Task(config, model, framing, dataset.max_depth or 0.0, teacher)
    # Records keep the resolution that the closest zoom can show, or that aliasing needs, and no more.
    detail = max(*config.augment.zoom, 3 if config.augment.aliasing else 1)
    sides = zip(usual[1], task.canvas(framing.size), config.data.view, strict=True)
    height, width = (min(side, math.ceil(seen * detail / view)) for side, seen, view in sides)
    stored = records(dataset, frames, (height, width), data_dir)
    task = dataclasses.replace(task, max_depth=_max_depth(dataset, stored))
    validation = examples(dataset, spread(held_out), data_dir) if held_out else []
    data = {"name": dataset.name, "frames": len(frames), "held_out": len(held_out), "held_out_by": how}
    return Run(task, stored, validation, pretrained, tutor, data | {"fingerprint": _fingerprint(frames, stored)})


def _pretrained(model: ConfigDict) -> Tensors:
    if model.pretrained == "none":
        return {}
    path = find_pretrained(model.encoder, model.pretrained)
    tensors = read_pretrained(model.encoder, path)
    check_tensors(tensors, {n: x for n, x in flatten(variable_shapes(model)).items() if is_backbone(n)}, path)
    return tensors


def _max_depth(dataset: Dataset, stored: Sequence[Record]) -> float:
    sample = (stored[index] for index in spread(range(len(stored)), 50))
    farthest = [float(record["depth_unit"]) * DEPTH_LEVELS for record in sample if record["depth"].any()]
    if not farthest or statistics.median(farthest) > FARTHEST:
        found = f"reaches {statistics.median(farthest):.0f} m" if farthest else "has no valid reading within max_depth"
        raise UserError(f"The depth in {dataset.name} {found}. Check --depth-scale, which is units per metre.")
    return float(dataset.max_depth or max(farthest))


def _fingerprint(frames: Sequence[Frame], stored: Sequence[Record]) -> str:
    """Tells one set of frames from another, or from itself in another unit, wherever it is copied to."""
    units = [float(stored[index]["depth_unit"]) for index in spread(range(len(stored)), 10)]
    return hashlib.sha256(repr([units, [(f.name, f.size, f.camera) for f in frames]]).encode()).hexdigest()[:16]
