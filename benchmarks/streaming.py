"""Times a live stream beside its network, and watches its memory.

Run: python -m benchmarks.streaming PHOTO --frames 10000
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import psutil

from depth_jax import Predictor
from depth_jax.io.images import read_photo, resize_photo

PAN, POINTS = 64, 500


def milliseconds(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call(*arguments))
    return 1e3 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("--model", default="general-tiny")
    parser.add_argument("--frames", type=int, default=1000)
    args = parser.parse_args()
    predictor, rng = Predictor.load(args.model), np.random.default_rng(0)
    scene = resize_photo(read_photo(args.photo).pixels, (480, 640 + PAN))
    frames = [np.ascontiguousarray(scene[:, abs(x) : abs(x) + 640]) for x in range(-PAN, PAN, 4)]
    known = [1.2 * x.depth * (rng.permutation(480 * 640).reshape(480, 640) < POINTS) for x in map(predictor, frames)]
    stream, process = predictor.stream(), psutil.Process()
    inputs = {"image": jax.device_put(np.zeros((1, *predictor.framing.size, 3), np.uint8)), "focal": np.ones((1, 2))}
    times, memory = [], []
    for index in range(args.frames):
        turn = index % len(frames)
        times.append(milliseconds(stream, frames[turn], known[turn]))
        memory.append(process.memory_info().rss / 1e6)
    network = np.median([milliseconds(predictor.network, inputs) for _ in range(300)])
    plain = np.median([milliseconds(stream, frame) for frame in 10 * frames])
    usual, slow = np.percentile(times, (50, 99))
    print(f"The network takes {network:.1f} ms, and a steadied VGA frame {plain:.1f} ms.")
    print(f"With {POINTS} known points: {usual:.1f} ms, or {usual / network:.2f} times. 99% take under {slow:.1f} ms.")
    print(
        f"Memory: {memory[args.frames // 10]:.0f} MB after a tenth of the frames, and {memory[-1]:.0f} MB at the end."
    )


if __name__ == "__main__":
    main()
