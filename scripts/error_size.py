"""Is a model's `error` the true size of its error, and is it large for a frame that shows nothing?

Run: python scripts/error_size.py general-base --data NYU_LABELED
"""

import argparse

import numpy as np

from depth_jax import Predictor
from depth_jax.data import open_dataset
from depth_jax.evaluation.reports import frames_of
from depth_jax.io.images import resize_prediction


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    predictor, dataset, rows = Predictor.load(args.model), open_dataset(args.data), []
    for frame in frames_of(dataset, args.split, predictor.about):
        example = frame.decode(dataset.max_depth)
        result, valid = predictor(example.image, camera=example.camera), example.depth > 0
        stated, depth = (resize_prediction(result.map(name), valid.shape)[valid] for name in ("error", "depth"))
        real = np.abs(np.log(depth / example.depth[valid]))
        rows.append((stated.mean(), real.mean(), real[stated <= np.median(stated)].mean()))
    print("Means over frames: stated {:.3f}, real {:.3f}, real in the surer half {:.3f}.".format(*np.mean(rows, 0)))
    noise = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    for name, photo in {"black": 0 * noise, "white": 0 * noise + 255, "noise": noise}.items():
        print(f"A {name} frame: stated {predictor(photo).map('error').mean():.3f}.")


if __name__ == "__main__":
    main()
