"""Times the batches of cgn_nyu:proposed2 against a PyTorch DataLoader that augments .h5 files as FastDepth does.

Run: python -m benchmarks.feeding NYU. Its frames are first written in FastDepth's layout, in a temporary folder.
"""

import argparse
import functools
import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.ndimage
import torch
from PIL import Image, ImageEnhance

from depth_jax.data import open_dataset

BATCH, BATCHES = 128, 6


class FastDepthFrames(torch.utils.data.Dataset):
    """Shrink, turn, zoom, crop, mirror and resize, all by the nearest neighbour; then colour."""

    def __init__(self, paths: list[Path], fast_rotation: bool) -> None:
        self.paths, self.fast_rotation = paths, fast_rotation

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        rng, nearest = np.random.default_rng(index), Image.Resampling.NEAREST
        zoom, angle, mirror = rng.uniform(1, 1.5), rng.uniform(-5, 5), rng.random() < 0.5

        def move(array: np.ndarray) -> Image.Image:
            image = Image.fromarray(array).resize((333, 250), nearest)
            if self.fast_rotation:
                image = image.rotate(angle)
            else:
                image = Image.fromarray(scipy.ndimage.rotate(np.asarray(image), angle, reshape=False, order=0))
            image = image.resize((int(333 * zoom), int(250 * zoom)), nearest)
            left, top = (image.width - 304) // 2, (image.height - 228) // 2
            image = image.crop((left, top, left + 304, top + 228))
            return (image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror else image).resize((224, 224), nearest)

        with h5py.File(self.paths[index % len(self.paths)]) as file:
            photo, depth = move(np.stack(file["rgb"][()], axis=-1)), move(file["depth"][()] / np.float32(zoom))
        for enhance in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            photo = enhance(photo).enhance(rng.uniform(0.6, 1.4))
        return np.asarray(photo) / np.float32(255), np.array(depth)


def rate(stream: Iterator[Any], batches: int = BATCHES) -> float:
    """Frames a second over whole batches, from a cold start, so that no prefetched batch is free."""
    start = time.perf_counter()
    for _ in itertools.islice(stream, batches):
        pass
    return batches * BATCH / (time.perf_counter() - start)


def ours(folder: Path) -> dict[str, float]:
    import jax

    from depth_jax import load_config
    from depth_jax.data import batches
    from depth_jax.runtime import shardings
    from depth_jax.training.run import prepare_run

    run = prepare_run(
        load_config("cgn_nyu:proposed2", {"data.path": str(folder), "data.validation": 0.0}), folder / "records"
    )
    batches.RESIDENT_BYTES = 0  # Streamed, as the whole of NYU would be.
    table = batches.from_records(run.records, shardings()[1])
    views = jax.jit(functools.partial(run.task.views, teacher_variables=None, key=jax.random.key(0), shape=(224, 224)))
    jax.block_until_ready(views(table.fetch(np.arange(BATCH))))
    stream = functools.partial(batches.batches, table, BATCH, seed=0)
    return {
        "depth-jax, records on the device": rate(map(jax.block_until_ready, stream()), 8 * BATCHES),
        "depth-jax, augmented too": rate(map(jax.block_until_ready, map(views, stream())), 8 * BATCHES),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.feeding", description=__doc__)
    parser.add_argument("data", help="NYU, in any layout")
    with tempfile.TemporaryDirectory() as name:
        folder, rates = Path(name), {}
        (folder / "train/scene").mkdir(parents=True)
        for frame in open_dataset(parser.parse_args().data).split("train")[:256]:
            photo, depth = frame.load()
            with h5py.File(folder / f"train/scene/{frame.name}.h5", "w") as file:  # Compressed, as FastDepth's are.
                file.create_dataset("rgb", data=photo.transpose(2, 0, 1), compression="gzip")
                file.create_dataset("depth", data=depth, compression="gzip")
        workers = os.cpu_count() or 1
        for label, fast in {"DataLoader, SciPy's rotation": False, "DataLoader, Pillow's rotation": True}.items():
            frames, count = FastDepthFrames(sorted(folder.rglob("*.h5")), fast), workers * -(-BATCHES // workers)
            loader = torch.utils.data.DataLoader(frames, BATCH, sampler=range(count * BATCH), num_workers=workers)
            rates[label] = rate(iter(loader), count)
        for label, value in (rates | ours(folder)).items():
            print(f"{label}: {value:.0f} frames a second")


if __name__ == "__main__":
    main()
