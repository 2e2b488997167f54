"""Live depth from a camera or a video: how far the nearest thing ahead is, frame by frame.

Run: python examples/camera_loop.py 0 --focal 520
"""

import argparse
from collections.abc import Iterator

import cv2
import numpy as np

from depth_jax import Predictor


def frames(source: str) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(int(source) if source.isdigit() else source)
    if not capture.isOpened():
        raise SystemExit(f"Could not open {source}.")
    while (frame := capture.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a camera's number, or a video")
    parser.add_argument("--focal", help="in pixels")
    args = parser.parse_args()
    stream = Predictor.load("general-tiny").stream(args.focal)
    for index, frame in enumerate(frames(args.source)):
        result = stream(frame, known=None).every(4)  # `known` takes a lidar's or a time-of-flight chip's readings.
        forward, left, up = result.points("robot")[result.trusted()].T
        ahead = forward[(abs(left) < 0.4) & (abs(up) < 0.4)]  # In a corridor 0.8 m across.
        print(f"{index}: {np.percentile(ahead, 2):.2f} m ahead" if len(ahead) else f"{index}: nothing to trust ahead")


if __name__ == "__main__":
    main()
