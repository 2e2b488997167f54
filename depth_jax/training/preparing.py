"""Looking a data set over, and making its records before they are needed."""

import collections
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from depth_jax.data import Dataset
from depth_jax.data.frames import spread
from depth_jax.data.records import DataDir, records
from depth_jax.io import pictures
from depth_jax.io.files import PathLike
from depth_jax.training.run import gather


class Survey(NamedTuple):
    splits: dict[str, int]
    sampled: int  # The number of frames that the rest is of.
    nearest: float
    farthest: float
    holes: float


def survey(dataset: Dataset, contact_sheet: PathLike) -> Survey:
    dataset.check_unit()
    rows = []
    for frame in spread(dataset.frames, 100):
        depth = frame.decode(dataset.max_depth).depth
        rows.append((depth.min(where=depth > 0, initial=np.inf), depth.max(), np.mean(depth == 0)))
    shown = [frame.decode(dataset.max_depth) for frame in spread(dataset.frames, 12)]
    pictures.save_picture(contact_sheet, pictures.contact_sheet([(x.image, x.depth) for x in shown]))
    splits = collections.Counter(frame.split or "for any split" for frame in dataset.frames)
    nearest, farthest, holes = np.transpose(rows)
    return Survey(dict(splits), len(rows), nearest.min(), farthest.max(), holes.mean())


def prepare(dataset: Dataset, config: ConfigDict, data_dir: DataDir) -> list[str]:
    """Makes what `train` with this config and `evaluate` would, and names the splits that there were frames for."""
    splits, made = {frame.split for frame in dataset.frames}, []
    if splits & {"train", None}:
        gather(config, data_dir, dataset)
        made.append("train")
    if splits & {"test", None}:
        records(dataset, dataset.split("test"), None, data_dir)
        made.append("test")
    return made
