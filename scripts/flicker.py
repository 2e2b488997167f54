"""Measures what --smooth does, on clips whose true motion and depth are known: a window that pans over a test frame.

Run: python scripts/flicker.py general-tiny --data NYU_LABELED
"""

import argparse

import numpy as np

from depth_jax import Predictor
from depth_jax.data import open_dataset
from depth_jax.data.frames import spread

CLIPS, FRAMES, PAN, NOISE = 20, 24, 3, 3.0  # The pan is in pixels a frame, and the sensor's noise in levels.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    args = parser.parse_args()
    predictor, rng, rows = Predictor.load(args.model), np.random.default_rng(0), []
    for frame in spread(open_dataset(args.data).split("test"), CLIPS):
        windows = [np.s_[36:444, 10 + PAN * t : 554 + PAN * t] for t in range(FRAMES)]
        photos, truths = (np.stack([x[window] for window in windows]) for x in frame.load())
        photos = (photos + rng.normal(0, NOISE, photos.shape)).clip(0, 255).astype(np.uint8)
        plain = [predictor(photo, frame.camera.focal).depth for photo in photos]
        stream = predictor.stream(frame.camera.focal, size=photos.shape[1:3])
        for depths in (np.stack(plain), np.stack([stream(photo).depth for photo in photos])):
            flicker = np.abs(np.log(depths[1:, :, :-PAN] / depths[:-1, :, PAN:])).mean()
            rows.append((flicker, np.sqrt(np.square(depths - truths).mean((1, 2))).mean()))
    for name, (flicker, rmse) in zip(("plain", "smoothed"), np.reshape(rows, (-1, 2, 2)).mean(0), strict=True):
        print(f"{name}: a point's depth changes by {flicker:.2%} a frame; RMSE {rmse:.3f} m")


if __name__ == "__main__":
    main()
