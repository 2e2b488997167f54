"""Turns a finished run into a model that ships in the package.

Run: python scripts/ship.py runs/indoor-base depth_jax/shipped/indoor-base.safetensors --data NYU_LABELED
"""

import argparse
import dataclasses
import functools
import json
from pathlib import Path

import numpy as np

from cgn_jax.heads import LogHead
from depth_jax import Predictor, evaluate
from depth_jax.camera import ASPECT_STEP, MOST_STEPS
from depth_jax.data import open_dataset
from depth_jax.data.frames import spread
from depth_jax.model_file import TrainedModel
from depth_jax.weights import flatten, unflatten

LICENCES = {
    "weights": "Apache-2.0",
    "data": "NYU Depth v2 (Silberman et al., 2012), published for research with no licence text",
}
BORDER = 8  # Pixels of white around NYU's frames.


def centred(trained: TrainedModel, data: str) -> TrainedModel:
    """Removes the mean log error on plain training frames, which augmentation leaves at up to 3%.

    Every other frame loses its border, so that NYU's photos and people's count equally.
    """
    predictor, errors = Predictor(trained), []
    for index, frame in enumerate(spread(open_dataset(data).split("train"), 100)):
        trim = BORDER * (index % 2)
        photo, truth = (x[trim : len(x) - trim, trim : x.shape[1] - trim] for x in frame.load())
        depth = predictor(photo, camera=frame.camera.cropped(trim, trim)).depth
        errors.append(np.log(depth[truth > 0] / truth[truth > 0]).mean())
    print(f"Mean log error: {np.mean(errors[::2]):+.3f} with the border, {np.mean(errors[1::2]):+.3f} without.")
    tensors, name = flatten(trained.variables), "params/head/project/bias"
    tensors[name] = tensors[name] - np.float32(np.mean(errors) / LogHead.GAIN)
    return dataclasses.replace(trained, variables=unflatten(tensors))


def levelled(trained: TrainedModel, data: str) -> TrainedModel:
    """Sets each input shape's gain, so that a crop in that shape is as far away as a 4:3 crop of equal area."""
    predictor, logs = Predictor(trained), []
    for frame in spread(open_dataset(data).split("train"), 16):
        log_depth = functools.partial(_crop_log_depth, predictor, frame.load()[0], frame.camera.focal)
        row = {0: 0.0}
        for steps in range(1, MOST_STEPS + 1):
            share = ASPECT_STEP**-steps
            usual = log_depth(share**0.5, share**0.5)
            row[-steps], row[steps] = (np.nanmedian(x - usual) for x in (log_depth(1, share), log_depth(share, 1)))
        logs.append([row[steps] for steps in sorted(row)])
    gains = tuple(np.exp(-np.mean(logs, axis=0)).round(3).tolist())
    print(f"Gains, from the narrowest shape: {gains}")
    return dataclasses.replace(trained, framing=dataclasses.replace(trained.framing, gains=gains))


def _crop_log_depth(predictor: Predictor, photo: np.ndarray, focal: float, rows: float, columns: float) -> np.ndarray:
    """Of the central crop with these shares of the sides, and NaN outside it."""
    height, width, _ = photo.shape
    top, left = round(height * (1 - rows) / 2), round(width * (1 - columns) / 2)
    depth = predictor(photo[top : height - top, left : width - left], focal).depth
    return np.pad(np.log(depth), ((top, top), (left, left)), constant_values=np.nan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", required=True, help="NYU's labelled frames")
    args = parser.parse_args()
    levelled(centred(TrainedModel.load(args.model), args.data), args.data).save(args.out, shipped=True)
    rounded = TrainedModel.load(args.out)  # Scores are of the weights as they ship.
    scores = {
        name: evaluate(Predictor(rounded), args.data, protocol=name) for name in ("nyu-eigen-filled", "nyu-fastdepth")
    }
    about = rounded.about | {"licences": rounded.about["licences"] | LICENCES, "scores": scores}
    dataclasses.replace(rounded, about=about).save(args.out, shipped=True)
    print(json.dumps(about, indent=2))


if __name__ == "__main__":
    main()
