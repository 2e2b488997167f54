"""Times `depth-jax predict` as users run it: whole processes, with a warm compilation cache.

Run: python -m benchmarks.commands PHOTO
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

PYTHON = """
import sys, time, jax, numpy as np, depth_jax
from PIL import Image
predictor, photo = depth_jax.Predictor.load("indoor-tiny"), np.asarray(Image.open(sys.argv[1]))
images = jax.device_put(np.zeros((1, *predictor.framing.size, 3), np.uint8))

def milliseconds(call):
    start = time.perf_counter()
    for _ in range(20):
        jax.block_until_ready(call())
    return 50 * (time.perf_counter() - start)

calls = lambda: predictor.network(images), lambda: predictor(photo).depth
network, whole = np.median([[milliseconds(call) for call in calls] for _ in range(11)], axis=0)
print(f"A VGA array through Predictor: {whole:.1f} ms, of which the network is {network:.1f} ms")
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
        }
        for label, arguments in cases.items():
            print("{}: {:.2f} s, {:.2f} GB".format(label, *measure(*arguments)), flush=True)
        subprocess.run([sys.executable, "-c", PYTHON, root / "photos/0.jpg"], check=True)


if __name__ == "__main__":
    main()
