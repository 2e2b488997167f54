"""From predictions and their truth to scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from depth_jax.camera import NEAREST
from depth_jax.data import Example
from depth_jax.data.frames import check_scale
from depth_jax.errors import UserError
from depth_jax.evaluation import metrics
from depth_jax.evaluation.protocols import WHOLE_FRAME, Predict, Protocol, flip_averaged
from depth_jax.inference.batching import in_parallel
from depth_jax.inference.predictor import Predictor
from depth_jax.io.images import Depth

Scores = dict[str, Any]

SAMPLE = 20  # Frames whose scale is compared with the truth's.


def score(predict: Predict, frames: Sequence[Example], protocol: Protocol = WHOLE_FRAME) -> Scores:
    """Mean scores over the `images` that have valid pixels; those with none are counted as `empty_images`."""
    return summarize(score_each(predict, frames, protocol), protocol)


def score_each(
    predict: Predict, frames: Sequence[Example], protocol: Protocol, align: str = "none", *, checks_unit: bool = False
) -> list[Scores]:
    """Each frame alone, in float64 on the host, so that no score depends on a batch or a device count."""

    def score_one(index: int) -> tuple[Scores, float | None]:
        prediction, ratio = predict(example := frames[index]), None
        if checks_unit and index < SAMPLE and example.depth.any():
            ratio = float(np.median(example.depth[example.depth > 0]) / max(np.median(prediction), NEAREST))
        prediction, truth = protocol.pair(prediction, example.depth, align)
        p, g = prediction[truth > 0][None], truth[truth > 0][None]
        if not np.isfinite(p).all():
            raise UserError(f"The prediction for {example.name} has NaN or infinite depths.")
        scores = metrics.depth_metrics(p, g, valid=g > 0) if g.size else {}
        if g.size and "derm" in protocol.extra:
            # Filled truth may still have a few holes, such as beyond max_depth. They count for neither side.
            scores |= metrics.structure_metrics(
                *(np.where(truth > 0, x, x[truth > 0].max()) for x in (prediction, truth))
            )
        return {"name": example.name, "pixels": g.size, **{name: float(x) for name, x in scores.items()}}, ratio

    rows, ratios, results = [], [], in_parallel(score_one, range(len(frames)))
    for row, ratio in tqdm(results, "score", len(frames), unit="frame", leave=False, delay=2, disable=None):
        rows.append(row)
        ratios += [ratio] if ratio else []
        if ratios and len(rows) == min(SAMPLE, len(frames)):
            check_scale(float(np.median(ratios)), "the predictions")
    return rows


def from_model(
    predictor: Predictor, protocol: Protocol = WHOLE_FRAME, *, flip: bool = False, refine: bool = False
) -> Predict:
    def run(example: Example) -> Depth:
        options = {"camera": example.camera, "guides": example.guides, "known": example.known, "refine": refine}
        return predictor(example.image, None, **options).depth

    def predict(example: Example) -> Depth:
        if example.camera.assumed:
            example = example._replace(camera=predictor.framing.assumed_camera(example.image.shape[:2]))
        return protocol.show(example, predictor.framing.size, flip_averaged(run) if flip else run)

    return predict


def summarize(rows: Sequence[Scores], protocol: Protocol) -> Scores:
    if not (scored := sum(bool(row["pixels"]) for row in rows)):
        raise UserError(f"None of the {len(rows)} frames has a valid depth under {protocol.name}.")
    return {"images": scored, "empty_images": len(rows) - scored} | means(columns_of(rows, protocol), protocol)


def columns_of(rows: Sequence[Scores], protocol: Protocol) -> dict[str, np.ndarray]:
    """Of the images that have valid pixels."""
    names = *metrics.STANDARD, *protocol.extra, "bias", "pixels"
    return {name: np.array([row[name] for row in rows if row["pixels"]]) for name in names}


def means(columns: dict[str, np.ndarray], protocol: Protocol) -> Scores:
    if protocol.pooled:
        found: Scores = metrics.pool(columns, columns["pixels"])
    else:  # DERM is NaN for an image with no edge.
        found = {name: x[~np.isnan(x)].mean() if not np.isnan(x).all() else None for name, x in columns.items()}
    return {name: None if found[name] is None else float(found[name]) for name in (*metrics.STANDARD, *protocol.extra)}
