"""Scoring a model, or another tool's predictions, under a protocol."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from depth_jax.data import Dataset, Example, Frame, open_dataset
from depth_jax.data.records import examples
from depth_jax.errors import UserError, choose, some
from depth_jax.images import Depth
from depth_jax.inference.predictor import NEAREST, Predictor
from depth_jax.metrics import depth_metrics
from depth_jax.protocols import PROTOCOLS, WHOLE_FRAME, Protocol

Scores = dict[str, Any]
Predict = Callable[[Example], Depth]
PathLike = str | os.PathLike[str]

_metrics = jax.jit(depth_metrics)


def evaluate(
    model: Predictor | PathLike | None = None,
    data: PathLike = "",
    *,
    predictions: PathLike | None = None,
    split: str = "test",
    protocol: str = WHOLE_FRAME.name,
    allow_subset: bool = False,
    depth_scale: float | None = None,
    data_dir: PathLike | None = None,
) -> Scores:
    """Scores `model`, or a folder of `predictions` (NAME.npy, in metres), on one split of `data`."""
    rules = choose("protocol", protocol, PROTOCOLS)
    dataset = open_dataset(data, depth_scale=depth_scale)
    frames = dataset.split(split)
    _check_supported(rules, dataset, frames, allow_subset)
    if model is not None and predictions is None:
        predict = from_model(model if isinstance(model, Predictor) else Predictor.load(model), rules)
    elif predictions is not None and model is None:
        predict = _from_files(Path(predictions), frames)
    else:
        raise UserError("Give either a model or a folder of predictions.")
    return {"protocol": protocol, **score(predict, examples(dataset, frames, data_dir), rules)}


def score(predict: Predict, frames: Sequence[Example], protocol: Protocol = WHOLE_FRAME) -> Scores:
    """Mean scores over the `images` that have valid pixels; those with none are counted as `empty_images`."""
    rows = []
    for example in tqdm(frames, desc="score", unit="frame", leave=False, delay=2, disable=None):
        prediction, truth, valid = protocol.align(predict(example), example.depth)
        if not np.isfinite(prediction[valid]).all():
            raise UserError(f"The prediction for {example.name} has NaN or infinite depths.")
        if valid.any():
            rows.append(jax.device_get(_metrics(np.maximum(prediction, NEAREST), truth, valid=valid)))
    if not rows:
        raise UserError(f"None of the {len(frames)} frames has a valid depth under {protocol.name}.")
    means = {name: float(np.mean([row[name] for row in rows], dtype=np.float64)) for name in rows[0]}
    return {"images": len(rows), "empty_images": len(frames) - len(rows), **means}


def from_model(predictor: Predictor, protocol: Protocol = WHOLE_FRAME) -> Predict:
    def predict(example: Example) -> Depth:
        camera = example.camera
        if camera.assumed:
            camera = predictor.framing.assumed_camera(example.image.shape[:2])
        return protocol.predict(
            lambda image, camera: predictor(image, camera=camera).depth, example.image, camera, predictor.framing.size
        )

    return predict


def _from_files(folder: Path, frames: Sequence[Frame]) -> Predict:
    if missing := [f"{frame.name}.npy" for frame in frames if not (folder / f"{frame.name}.npy").is_file()]:
        raise UserError(f"{folder} lacks the predictions {some(missing)}.")
    return functools.partial(_read_prediction, folder)


def _read_prediction(folder: Path, example: Example) -> Depth:
    path = folder / f"{example.name}.npy"
    try:
        depth = np.load(path).squeeze()
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"{path} is not a readable .npy file: {error}") from error
    if depth.ndim != 2 or not np.issubdtype(depth.dtype, np.floating):
        raise UserError(f"{path} holds {depth.dtype} of shape {depth.shape}; expected (height, width) float metres.")
    return depth.astype(np.float32)


def _check_supported(protocol: Protocol, dataset: Dataset, frames: Sequence[Frame], allow_subset: bool) -> None:
    way_out = f"Use the protocol {WHOLE_FRAME.name} for other data."
    if protocol.frame_size:
        for frame in frames:
            if odd := {frame.size, frame.depth_size} - {protocol.frame_size}:
                raise UserError(
                    f"{protocol.name} needs {protocol.frame_size} frames, but {frame.name} is {odd.pop()}. {way_out}"
                )
    if protocol.filled and not dataset.filled:
        raise UserError(f'{protocol.name} needs filled depth, which dataset.json states with "filled": true. {way_out}')
    if protocol.frames not in (None, len(frames)) and not allow_subset:
        raise UserError(
            f"{protocol.name} is defined on {protocol.frames} frames, but this split has {len(frames)}. "
            "Pass --allow-subset to score them anyway."
        )
