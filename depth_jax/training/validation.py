"""Scores on held-out training scenes, beside the score of ignoring the photo."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from depth_jax import pictures
from depth_jax.data import Example
from depth_jax.evaluation import Scores, from_model, score
from depth_jax.images import Depth
from depth_jax.inference.predictor import Predictor
from depth_jax.model_file import TrainedModel

T = TypeVar("T")

MOST_FRAMES = 200


def spread(items: Sequence[T], most: int = MOST_FRAMES) -> list[T]:
    """At most `most` of `items`, evenly spaced."""
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def mean_depth_map(records: Sequence[Mapping[str, Any]]) -> Depth:
    """Each pixel's mean over the training frames, or the overall mean where none has a reading."""
    total = count = np.zeros(records[0]["depth"].shape, np.float32)
    for index in spread(range(len(records))):
        record = records[index]
        total, count = total + record["depth"] * np.float32(record["depth_unit"]), count + (record["depth"] > 0)
    return np.where(count > 0, total / np.maximum(count, 1), total.sum() / max(count.sum(), 1))


def validate(trained: TrainedModel, frames: Sequence[Example], picture: Path) -> Scores:
    predict = from_model(Predictor(trained, specialize=False))
    rows = [(example.image, example.depth, predict(example)) for example in spread(frames, 4)]
    pictures.save_picture(picture, pictures.comparison(rows))
    return score(predict, frames)
