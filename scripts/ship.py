"""Turns a finished run into a model that ships in the package.

Run: python scripts/ship.py runs/indoor-base depth_jax/shipped/indoor-base.safetensors --data NYU_LABELED
"""

import argparse
import dataclasses
import json
from pathlib import Path

import numpy as np

from cgn_jax.heads import LogHead
from depth_jax import Predictor, evaluate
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
        depth = predictor(photo, camera=frame.camera.cropped(trim, trim, truth.shape)).depth
        errors.append(np.log(depth[truth > 0] / truth[truth > 0]).mean())
    print(f"Mean log error: {np.mean(errors[::2]):+.3f} with the border, {np.mean(errors[1::2]):+.3f} without.")
    tensors, name = flatten(trained.variables), "params/head/project/bias"
    tensors[name] = tensors[name] - np.float32(np.mean(errors) / LogHead.GAIN)
    return dataclasses.replace(trained, variables=unflatten(tensors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", required=True, help="NYU's labelled frames")
    args = parser.parse_args()
    centred(TrainedModel.load(args.model), args.data).save(args.out, shipped=True)
    rounded = TrainedModel.load(args.out)  # Scores are of the weights as they ship.
    scores = {
        name: evaluate(Predictor(rounded), args.data, protocol=name) for name in ("nyu-eigen-filled", "nyu-fastdepth")
    }
    about = rounded.about | {"licences": rounded.about["licences"] | LICENCES, "scores": scores}
    dataclasses.replace(rounded, about=about).save(args.out, shipped=True)
    print(json.dumps(about, indent=2))


if __name__ == "__main__":
    main()
