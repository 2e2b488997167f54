"""A gain for each input shape, after training on several.

Each shape is normalised by its own batches' statistics in training, but by their common average afterwards, which
moves its depth by up to a tenth.
"""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from depth_jax.camera import ASPECT_STEP, MOST_STEPS, Camera
from depth_jax.data.encoding import Record
from depth_jax.data.frames import spread
from depth_jax.inference.predictor import Predictor
from depth_jax.io.maps import GUIDES
from depth_jax.model_file import TrainedModel


def levelled(trained: TrainedModel, records: Sequence[Record]) -> TrainedModel:
    """Makes a crop of each shape as far away as one of the same area in the frame's own shape."""
    predictor, errors = Predictor(trained, specialize=False), collections.defaultdict(list)
    for index in spread(range(len(records)), 16):
        record = records[index]
        for share in ASPECT_STEP ** -np.arange(1, MOST_STEPS + 1):
            usual_steps, usual = _crop(predictor, record, share**0.5, share**0.5)
            for steps, log_depth in (_crop(predictor, record, *sides) for sides in ((1, share), (share, 1))):
                errors[steps].append(np.nanmedian(log_depth - usual) if steps != usual_steps else 0.0)
    gains = np.array(trained.framing.gains)
    for steps, logs in errors.items():
        gains[steps + MOST_STEPS] /= np.exp(np.mean(logs))
    return dataclasses.replace(trained, framing=dataclasses.replace(trained.framing, gains=tuple(gains.tolist())))


def _crop(predictor: Predictor, record: Record, rows: float, columns: float) -> tuple[int, np.ndarray]:
    """The aspect steps of the central crop with these shares of the sides, and its log depth, with NaN outside it."""
    (height, width), (fy, fx) = record["depth"].shape, record["focal"].tolist()
    top, left = round(height * (1 - rows) / 2), round(width * (1 - columns) / 2)
    box, camera = np.s_[top : height - top, left : width - left], Camera(fx, fy, 0.0, 0.0, assumed=True)
    guides = {name: record[name][box] for name in GUIDES} if predictor.needs_guides else None
    depth = predictor.predict(record["image"][box], camera=camera, guides=guides).depth
    steps = predictor.framing.steps_for(depth.shape, camera)
    return steps, np.pad(np.log(depth), ((top, top), (left, left)), constant_values=np.nan)
