"""Is a crop, given its focal length, as far away as the same pixels of the whole photo?

Run: python scripts/crop_consistency.py indoor-base --data NYU_LABELED
"""

import argparse

import numpy as np

from depth_jax import Predictor
from depth_jax.data import open_dataset
from depth_jax.data.frames import spread

CROPS = {"central 80%": np.s_[48:432, 64:576], "3:4 portrait": np.s_[:, 140:500]}  # Of a 480x640 frame.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", required=True, help="NYU's labelled frames")
    parser.add_argument("--frames", type=int, default=80, help="evenly spaced test frames (default: %(default)s)")
    args = parser.parse_args()
    predictor, logs = Predictor.load(args.model), {name: list[float]() for name in CROPS}
    for frame in spread(open_dataset(args.data).split("test"), args.frames):
        photo, focal = frame.load()[0], frame.camera.focal
        whole = predictor(photo, focal).depth
        for name, crop in CROPS.items():
            logs[name].append(np.log(np.median(predictor(photo[crop], focal).depth / whole[crop])))
    for name, values in logs.items():
        print(f"{name}: log median ratio has mean {np.mean(values):+.3f}, absolute {np.mean(np.abs(values)):.3f}.")


if __name__ == "__main__":
    main()
