"""Frames as TFDS array_record files, made on first use and kept until their source changes.

Evaluation records lose nothing. Training records share one size and hold JPEG and 16-bit depth, to decode quickly.
"""

import concurrent.futures
import contextlib
import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import grain
import numpy as np
import tensorflow_datasets as tfds
from PIL import Image
from tqdm.auto import tqdm

from depth_jax.camera import Size
from depth_jax.data.frames import Dataset, Example, Frame
from depth_jax.images import resize_photo, resize_truth

Record = dict[str, Any]
DataDir = str | os.PathLike[str] | None

DEPTH_LEVELS = 65535


class DepthFrames(tfds.core.GeneratorBasedBuilder):
    """The given frames, in order, as the one split "frames"."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, dataset: Dataset, frames: Sequence[Frame], size: Size | None, data_dir: DataDir) -> None:
        self._frames, self._size, self._max_depth = frames, size, dataset.max_depth
        source = repr([size, dataset.max_depth, [(frame.stamp, frame.camera) for frame in frames]])
        self.name = f"depth_frames_{hashlib.sha256(source.encode()).hexdigest()[:20]}"
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        tensor = tfds.features.Tensor
        if self._size:
            features = {
                "image": tfds.features.Image(shape=(*self._size, 3), encoding_format="jpeg"),
                "depth": tensor(shape=self._size, dtype=np.uint16, encoding="bytes"),
                "depth_unit": tensor(shape=(), dtype=np.float32),  # Metres.
                "focal": tensor(shape=(2,), dtype=np.float32),  # fy, fx.
            }
        else:
            features = {
                "image": tfds.features.Image(encoding_format="png"),
                "depth": tensor(shape=(None, None), dtype=np.float32, encoding="zlib"),
            }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        return {"frames": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, Record]]:
        def records() -> Iterator[Record]:
            with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
                for start in range(0, len(self._frames), 64):  # A chunk at a time keeps memory flat.
                    yield from pool.map(self._record, self._frames[start : start + 64])

        yield from enumerate(tqdm(records(), "prepare", len(self._frames), leave=False, unit="frame", disable=None))

    def _record(self, frame: Frame) -> Record:
        pixels, depth = frame.load()
        depth = np.where(depth <= (self._max_depth or np.inf), depth, np.float32(0))
        image = io.BytesIO()  # Given an array, TFDS would import TensorFlow to encode it.
        if not self._size:
            Image.fromarray(pixels).save(image, "png", compress_level=1)
            return {"image": io.BytesIO(image.getvalue()), "depth": depth}
        Image.fromarray(resize_photo(pixels, self._size)).save(image, "jpeg", quality=95, subsampling=0)
        camera, unit = frame.camera.resized(frame.size, self._size), np.float32(max(depth.max(), 1e-3) / DEPTH_LEVELS)
        return {
            "image": io.BytesIO(image.getvalue()),
            "depth": np.rint(resize_truth(depth, self._size) / unit).astype(np.uint16),
            "depth_unit": unit,
            "focal": np.array([camera.fy, camera.fx], np.float32),
        }


def records(dataset: Dataset, frames: Sequence[Frame], size: Size | None, data_dir: DataDir) -> Sequence[Record]:
    """Training records of `size`, or with no size, evaluation records."""
    builder = DepthFrames(dataset, frames, size, data_dir)
    folder = Path(builder.data_dir)
    folder.parent.mkdir(parents=True, exist_ok=True)
    # TFDS renames a finished folder into place. The lock makes a second run wait for it.
    with filelock.FileLock(folder.parent / "lock"):
        if not folder.exists():
            tfds.disable_progress_bar()
            with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download, though there is none.
                builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return tfds.builder_from_directory(folder).as_data_source(split="frames")


def examples(dataset: Dataset, frames: Sequence[Frame], data_dir: DataDir) -> Sequence[Example]:
    """The frames for evaluation, decoded as they are read."""

    def example(index: int, record: Record) -> Example:
        return Example(frames[index].name, record["image"], record["depth"], frames[index].camera)

    return grain.MapDataset.source(records(dataset, frames, None, data_dir)).map_with_index(example)
