"""Is a central crop, given its focal length, as far away as the same pixels of the whole photo?

Run: python scripts/crop_consistency.py general-base --data NYU_LABELED
"""

import argparse

import numpy as np

from depth_jax import Predictor
from depth_jax.data import open_dataset
from depth_jax.data.frames import spread
from depth_jax.evaluation.reports import frames_of

CROPS = {"80%": (0.8, 0.8), "60%": (0.6, 0.6), "40%": (0.4, 0.4), "portrait": (1.0, 0.5625)}  # Shares of the sides.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--frames", type=int, default=60, help="evenly spaced (default: %(default)s)")
    args = parser.parse_args()
    predictor, logs = Predictor.load(args.model), {name: list[float]() for name in CROPS}
    for frame in spread(frames_of(open_dataset(args.data), args.split, predictor.about), args.frames):
        photo, focal = frame.load()[0], frame.camera.focal
        whole = predictor(photo, focal).depth
        for name, shares in CROPS.items():
            margins = [round(side * (1 - share) / 2) for side, share in zip(frame.size, shares, strict=True)]
            crop = tuple(slice(margin, side - margin) for side, margin in zip(frame.size, margins, strict=True))
            logs[name].append(np.log(np.median(predictor(photo[crop], focal).depth / whole[crop])))
    for name, values in logs.items():
        print(f"{name}: log median ratio has mean {np.mean(values):+.3f}, absolute {np.mean(np.abs(values)):.3f}.")


if __name__ == "__main__":
    main()
