"""The one correction of a model's scale: a gain for each input shape, which its framing stores."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from depth_jax.camera import ASPECT_STEP, MOST_STEPS
from depth_jax.data import Example
from depth_jax.data.frames import spread
from depth_jax.evaluation.protocols import WHOLE_FRAME, Box
from depth_jax.evaluation.scoring import from_model
from depth_jax.inference.batching import in_parallel
from depth_jax.inference.predictor import Predictor
from depth_jax.models import TrainedModel


def calibrated(trained: TrainedModel, examples: Sequence[Example], *, each_shape: bool = False) -> TrainedModel:
    """The model with no mean log error on these training frames.

    In training, each shape is normalised by its own batches' statistics, but afterwards by their common average, which
    moves its depth by up to a tenth. `each_shape` makes a crop of any shape as far away as one of the same area in the
    frame's own.
    """
    predictor, errors = Predictor(trained, specialize=False), collections.defaultdict(list)
    predict = from_model(predictor)

    def log_error(example: Example) -> float:
        prediction, truth = WHOLE_FRAME.pair(predict(example), example.depth)
        return np.log(prediction[truth > 0] / truth[truth > 0]).mean() if truth.any() else np.nan

    def crop(example: Example, rows: float, columns: float) -> tuple[int, np.ndarray]:
        """The aspect steps of the central crop with these shares of the sides, and its log depth, with NaN outside."""
        height, width, _ = example.image.shape
        top, left = round(height * (1 - rows) / 2), round(width * (1 - columns) / 2)
        camera = trained.framing.assumed_camera((height, width)) if example.camera.assumed else example.camera
        part = Box(top, height - top, left, width - left).cut(example._replace(camera=camera))
        depth = predictor(part.image, camera=part.camera, guides=part.maps or None).depth
        log_depth = np.pad(np.log(depth), ((top, top), (left, left)), constant_values=np.nan)
        return trained.framing.steps_for(depth.shape, part.camera), log_depth

    overall = [error for error in in_parallel(log_error, examples) if np.isfinite(error)]
    gains = np.array(trained.framing.gains) / np.exp(np.mean(overall or 0))
    for example in spread(examples, 16 * each_shape):
        for share in ASPECT_STEP ** -np.arange(1, MOST_STEPS + 1):
            usual_steps, usual = crop(example, share**0.5, share**0.5)
            for steps, log_depth in (crop(example, 1, share), crop(example, share, 1)):
                errors[steps].append(np.nanmedian(log_depth - usual) if steps != usual_steps else 0.0)
    for steps, logs in errors.items():
        gains[steps + MOST_STEPS] /= np.exp(np.mean(logs))
    gains = gains.clip(1e-5, 1e5)  # A wrecked model need only lose to its rivals.
    return dataclasses.replace(trained, framing=dataclasses.replace(trained.framing, gains=tuple(gains.tolist())))
