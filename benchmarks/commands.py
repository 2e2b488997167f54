"""Times `depth-jax predict` as users run it: whole processes, with a warm compilation cache.

Run: python -m benchmarks.commands PHOTO
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from depth_jax.cli.process import HUGE_PAGES

PYTHON = """
import sys, time, jax, numpy as np, depth_jax
from PIL import Image
predictor, photo = depth_jax.Predictor.load(sys.argv[2]), np.asarray(Image.open(sys.argv[1]))
images = {"image": jax.device_put(np.zeros((1, *predictor.framing.size, 3), np.uint8))}
count = 32 if predictor.batch_size > 1 else 2

def milliseconds(call):
    start = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - start) / count

calls = [
    lambda: [jax.block_until_ready(predictor.network(images)) for _ in range(count)],
    lambda: [predictor(photo).depth.size for _ in range(count)],
    lambda: predictor([photo] * count),
]
times = np.median([[milliseconds(call) for call in calls] for _ in range(9)], axis=0)
print("the network takes {:.1f} ms, a VGA array {:.1f} ms, and each of a list {:.1f} ms".format(*times))
"""


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "depth_jax", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("photo")
    photo = Image.open(parser.parse_args().photo).convert("RGB").resize((640, 480))
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "photos").mkdir()
        for index in range(1000):
            photo.save(root / f"photos/{index}.jpg", quality=90)
        photo.resize((8000, 6000)).save(root / "48mp.jpg", quality=90)
        for frames in (50, 500):
            writer = cv2.VideoWriter(str(root / f"clip{frames}.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 25, photo.size)
            for shift in range(frames):
                writer.write(np.roll(np.asarray(photo), shift, axis=1))
            writer.release()
        predict = "predict", "--model", "indoor-tiny", "--out", root / "out"
        measure(*predict, root / "photos/0.jpg")
        cases: dict[str, list[object]] = {
            "--help": ["--help"],
            "one photo": [*predict, root / "photos/0.jpg"],
            "1,000 photos as npy": [*predict, root / "photos", "--save", "npy"],
            "48 megapixels": [*predict, root / "48mp.jpg"],
            "48 megapixels, refined, every output": [
                *predict,
                root / "48mp.jpg",
                "--refine",
                "--save",
                "color,npy,png16,ply",
            ],
            "50 frames of video": [*predict, root / "clip50.mp4"],
            "500 frames of video": [*predict, root / "clip500.mp4"],
            "500 frames as npy": [*predict, root / "clip500.mp4", "--save", "npy"],
        }
        for label, arguments in cases.items():
            print("{}: {:.2f} s, {:.2f} GB".format(label, *measure(*arguments)), flush=True)
        setups = {
            "Python": "",
            "Python, set up as the command is": "from depth_jax.cli import process; process.set_up()",
        }
        for model, (label, setup) in itertools.product(("indoor-tiny", "indoor-base"), setups.items()):
            print(f"{model} from {label}: ", end="", flush=True)
            environment = os.environ | (HUGE_PAGES if setup else {})
            subprocess.run(
                [sys.executable, "-c", setup + PYTHON, root / "photos/0.jpg", model], env=environment, check=True
            )


if __name__ == "__main__":
    main()
