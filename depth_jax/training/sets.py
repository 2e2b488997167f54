"""The data sets of a run: which frames of each it trains on, which it holds out, and how often each is drawn."""

import collections
import dataclasses
import fnmatch
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from depth_jax.camera import Size
from depth_jax.configs import base
from depth_jax.data import Dataset, Example, Frame, fingerprints, open_dataset, rooms
from depth_jax.data.encoding import DEPTH_LEVELS, Record
from depth_jax.data.frames import NO_TRUTH, digest, spread
from depth_jax.data.records import DataDir, examples, identify, records
from depth_jax.errors import UserError

MOST_HELD_OUT = 200  # Frames of each set that are scored.


@dataclasses.dataclass(frozen=True)
class Split:
    """One data set's frames, before any is decoded."""

    name: str
    dataset: Dataset
    frames: Sequence[Frame]
    held_out: Sequence[Frame]
    held_out_by: str
    weight: float = 1.0
    terms: str = ""

    @property
    def scored(self) -> list[Frame]:
        return spread(self.held_out, MOST_HELD_OUT)

    def weights(self) -> np.ndarray:
        """Of its frames. Those of one scene are much alike, so a scene of n counts as only the root of n."""
        counts = collections.Counter(frame.scene for frame in self.frames)
        weights = np.array([counts[frame.scene] ** -0.5 if frame.scene else 1 for frame in self.frames])
        return self.weight * weights / weights.sum()


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    split: Split
    records: Sequence[Record]
    held_out: Sequence[Example]  # Empty if there is nothing to score.
    max_depth: float
    typical_reach: float  # Metres; the median of its frames' farthest readings.
    seen: fingerprints.Fingerprints
    about: dict[str, Any]


def open_splits(config: ConfigDict, dataset: Dataset | None = None) -> list[Split]:
    """The one with the most weight comes first. `dataset` is the config's only one, if that is open already."""
    data = config.data
    if data.sets:
        splits = [_open_set(name, ConfigDict(base.SET | x.to_dict()), data) for name, x in data.sets.items()]
    else:
        dataset = dataset or open_dataset(data.path, depth_scale=data.depth_scale or None, split_file=data.split_file)
        splits = [Split(dataset.name, dataset, *dataset.hold_out(data.validation))]
    for split in splits:
        if split.dataset.truth != NO_TRUTH:
            split.dataset.check_unit()
        elif not (config.distill.teacher or data.sky):
            raise UserError(f"{split.name} has photos but no depth. Name a model to label them with distill.teacher.")
    splits = [dataclasses.replace(split, frames=_sample(split.frames, data.max_frames)) for split in splits]
    return sorted(splits, key=lambda split: (split.dataset.truth == NO_TRUTH, -split.weight))


def _open_set(name: str, options: ConfigDict, data: ConfigDict) -> Split:
    path = options.path or name
    path = path if rooms.PATTERN.fullmatch(path) else Path(data.path, Path(path).expanduser())
    dataset = open_dataset(path, depth_scale=options.depth_scale or None, needs_depth=False)
    frames = [frame for frame in dataset.frames if fnmatch.fnmatchcase(frame.name, options.frames)]
    if not frames:
        raise UserError(f"data.sets.{name}.frames is {options.frames!r}, which matches no frame of {path}.")
    dataset = dataclasses.replace(dataset, frames=frames, max_depth=options.max_depth or dataset.max_depth)
    frames, held_out, how = dataset.hold_out(0 if options.hold_out or dataset.truth == NO_TRUTH else data.validation)
    for pattern in options.hold_out:
        matching = {frame.name for frame in frames if fnmatch.fnmatchcase(frame.scene or "", pattern)}
        if not 0 < len(matching) < len(frames):
            raise UserError(f"data.sets.{name}.hold_out has {pattern!r}; expected it to match some training scenes.")
        held_out, how = held_out + [f for f in frames if f.name in matching], "the scenes named"
        frames = [frame for frame in frames if frame.name not in matching]
    return Split(name, dataset, frames, held_out, how, options.weight, options.terms)


def _sample(frames: Sequence[Frame], most: int) -> Sequence[Frame]:
    if not 0 < most < len(frames):
        return frames
    return [frames[i] for i in sorted(random.Random(0).sample(range(len(frames)), most))]


def store(split: Split, size: Size, data_dir: DataDir, *, aliased: bool) -> TrainingSet:
    """Makes or finds its records."""
    dataset, frames, how = split.dataset, split.frames, split.held_out_by
    stored = records(dataset, frames, size, data_dir, aliased=aliased)
    reaches = [float(stored[index]["depth_unit"]) * DEPTH_LEVELS for index in spread(range(len(stored)), 50)]
    held = examples(dataset, split.scored, data_dir) if split.scored else []
    if split.scored and not any(held[index].depth.any() for index in range(len(held))):
        held, how = [], how + ", which have no valid depth to be scored on"
    about = {"name": dataset.name, "frames": len(frames), "held_out": len(split.held_out), "held_out_by": how}
    # This tells one set of frames from another, or from itself in another unit, wherever it is copied to.
    facts = [[f"{x:.3g}" for x in reaches], [(frame.name, frame.size, frame.camera) for frame in frames]]
    about["fingerprint"] = digest(repr(facts).encode())
    seen, about["photos_and_depth"] = identify(frames, stored)
    max_depth = float(dataset.max_depth or max(reaches))
    return TrainingSet(split, stored, held, max_depth, float(np.median(reaches)), seen, about)
