"""The corrections that a model's framing stores: a gain for each input shape, and the true size of its error."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.optimize

from depth_jax.camera import ASPECT_STEP, MOST_STEPS
from depth_jax.data import Example
from depth_jax.data.frames import spread
from depth_jax.evaluation.protocols import WHOLE_FRAME, Box
from depth_jax.evaluation.scoring import from_model
from depth_jax.inference.batching import in_parallel
from depth_jax.inference.predictor import Predictor
from depth_jax.io.images import resize_prediction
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
        depth = predictor(part.image, camera=part.camera, guides=part.guides).depth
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


def with_calibrated_error(trained: TrainedModel, sets: Sequence[Sequence[Example]]) -> TrainedModel:
    """The model whose `error` is most likely on these held-out frames. Each set counts alike."""
    raw = dataclasses.replace(trained.framing, error_gain=1.0, error_floor=0.0)
    predictor = Predictor(dataclasses.replace(trained, framing=raw), specialize=False)

    def errors(example: Example) -> np.ndarray | None:
        """The stated and the real ones, at a sample of its readings."""
        result = predictor(example.image, camera=None if example.camera.assumed else example.camera)
        if not (readings := np.flatnonzero(example.depth)).size:
            return None
        readings = readings[np.linspace(0, len(readings) - 1, 500).astype(int)]
        stated, depth = (
            resize_prediction(result.map(x), example.depth.shape).flat[readings] for x in ("error", "depth")
        )
        return np.stack([stated, np.abs(np.log(depth / example.depth.flat[readings]))])

    samples = [np.hstack([x for x in in_parallel(errors, frames) if x is not None]) for frames in sets if frames]

    def surprise(line: np.ndarray) -> float:
        """Under a Laplace distribution."""
        sizes = [line[0] * stated + line[1] for stated, _ in samples]
        return sum(np.mean(real / size + np.log(size)) for (_, real), size in zip(samples, sizes, strict=True))

    # A gain below 1 would mute what the network learnt of photos unlike these.
    gain, floor = scipy.optimize.minimize(surprise, [1.0, 0.05], bounds=[(1, None), (0, None)]).x.tolist()
    return dataclasses.replace(trained, framing=dataclasses.replace(raw, error_gain=gain, error_floor=floor))
