"""Frames as TFDS array_record files, made on first use and kept until their source changes.

Evaluation records lose nothing. Training records share one size and hold JPEG and 16-bit depth, to decode quickly.
"""

import contextlib
import functools
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import filelock
import grain
import joblib
import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader
from etils import epath
from tqdm.auto import tqdm

from depth_jax.camera import Size
from depth_jax.data import encoding, open_dataset
from depth_jax.data.encoding import Record
from depth_jax.data.fingerprints import Fingerprints
from depth_jax.data.frames import Dataset, Example, Frame, digest, stamp
from depth_jax.errors import UserError
from depth_jax.io.files import PathLike, is_local, write_bytes

DataDir = PathLike | None

SHARD_PIXELS = 128 * 480 * 640  # TFDS holds a whole shard in memory.
FEW_PIXELS = 256 * 480 * 640  # Fewer are not worth starting processes for. HDF5 lets only one thread read.


class DepthFrames(tfds.core.ShardBasedBuilder):
    """The given frames, in order, by split: for training at `size`, or with no size, for evaluation."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(
        self,
        splits: Mapping[str, Sequence[Frame]],
        max_depth: float | None,
        size: Size | None = None,
        aliased: bool = False,
        **options: Any,
    ) -> None:
        self._splits, self._size = splits, size
        self._encode = functools.partial(encoding.lossless, max_depth=max_depth)
        if size:
            self._encode = functools.partial(encoding.compact, max_depth=max_depth, size=size, aliased=aliased)
        frames = {name: [(f.name, f.stamp, f.camera) for f in frames] for name, frames in splits.items()}
        # The config names the folder, so a changed source is never read from an old one.
        self._config = tfds.core.BuilderConfig(name="of_" + stamp(frames=frames, **self._encode.keywords))
        super().__init__(**options | {"config": self._config, "file_format": "array_record"})

    def get_builder_config(self, *_: Any, **__: Any) -> tfds.core.BuilderConfig:
        return self._config

    def download_and_prepare(self, **options: Any) -> None:
        """TFDS renames a finished folder into place. The lock makes a second run wait for it."""
        with contextlib.ExitStack() as stack:
            if is_local(self.data_dir):
                self.data_path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self.data_path.parent / "lock"))
                for abandoned in self.data_path.parent.glob("*incomplete*"):
                    abandoned.rmtree()
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))  # It announces a download; there is none.
            super().download_and_prepare(
                **{"download_config": tfds.download.DownloadConfig(try_download_gcs=False)} | options
            )

    def _info(self) -> tfds.core.DatasetInfo:
        tensor = tfds.features.Tensor
        if self._size:
            maps = next(iter(self._splits.values()))[0].load_maps()
            features = {
                "image": tfds.features.Image(shape=(*self._size, 3), encoding_format="jpeg"),
                "depth": tensor(shape=self._size, dtype=np.uint16, encoding="bytes"),
                "depth_unit": tensor(shape=(), dtype=np.float32),  # Metres.
                "focal": tensor(shape=(2,), dtype=np.float32),  # fy, fx.
                **{name: tensor(shape=self._size, dtype=np.uint8, encoding="bytes") for name in maps},
            }
        else:
            features = {
                "name": tfds.features.Text(),
                "image": tfds.features.Image(encoding_format="png"),
                "depth": tensor(shape=(None, None), dtype=np.float32, encoding="zlib"),  # Metres; 0 is a hole.
                "intrinsics": tensor(shape=(4,), dtype=np.float32),  # fx, fy, cx, cy.
            }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _shard_iterators_per_split(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        every = [frame for frames in self._splits.values() for frame in frames]
        bar = tqdm(desc="prepare", total=len(every), leave=False, unit="frame", disable=None)
        length = max(SHARD_PIXELS // max(f.size[0] * f.size[1] for f in every), 1)

        def shard(frames: Sequence[Frame]) -> Iterator[tuple[int, Record]]:
            for item in enumerate(_in_parallel(self._encode, frames, every)):
                bar.update()
                yield item

        return {
            name: [functools.partial(shard, frames[start : start + length]) for start in range(0, len(frames), length)]
            for name, frames in self._splits.items()
        }


class _Published(DepthFrames, skip_registration=True):  # type: ignore[call-arg]
    """Every split of a public data set, without loss. `source` is its folder, in any known layout."""

    DATASET = ""

    def __init__(
        self, source: PathLike = "", split_file: PathLike | None = None, truth: str | None = None, **options: Any
    ) -> None:
        if not source:
            raise UserError(f"{self.name} downloads nothing. Pass source=, the folder that holds your copy.")
        dataset = open_dataset(source, split_file=split_file, truth=truth)
        if dataset.name != self.DATASET or truth not in (None, dataset.truth):
            raise UserError(
                f"{source} holds {dataset.name} with {dataset.truth} depth, which is not what was asked for."
            )
        splits = {name: dataset.split(name) for name in sorted({str(frame.split) for frame in dataset.frames})}
        super().__init__(splits, dataset.max_depth, **options)


class NyuDepth(_Published):
    """`tfds.builder("nyu_depth", source=FOLDER)`."""

    DATASET = "NYU Depth v2"


class KittiDepth(_Published):
    """`tfds.builder("kitti_depth", source=FOLDER)`."""

    DATASET = "KITTI"


def records(
    dataset: Dataset, frames: Sequence[Frame], size: Size | None, data_dir: DataDir, *, aliased: bool = False
) -> Sequence[Record]:
    """Training records of `size`, or with no size, evaluation records."""
    builder = DepthFrames({"frames": frames}, dataset.max_depth, size, aliased, data_dir=data_dir)
    # In a bucket, a shard that fails to open says more about the connection than about the shard.
    shards = builder.data_path.glob("*.array_record*") if is_local(builder.data_dir) else ()
    if not all(map(_is_whole, shards)):
        builder.data_path.rmtree()  # Something cut them short, and their source can make them again.
        return records(dataset, frames, size, data_dir, aliased=aliased)
    try:
        builder.download_and_prepare()
    except (OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"Could not write records to {builder.data_dir}: {cause}. Free some space, or pass another --data-dir."
        ) from error
    return tfds.builder_from_directory(builder.data_dir).as_data_source(split="frames")


def identify(frames: Sequence[Frame], stored: Any) -> tuple[Fingerprints, str]:
    """Each frame's fingerprint, and a digest of all their photos and depth. Both are kept beside their records."""
    path = epath.Path(stored.dataset_info.data_dir) / "fingerprints.bin"
    content = path.read_bytes() if path.exists() else b""
    if len(content) != 64 * len(frames):
        content = b"".join(_in_parallel(encoding.identity, frames, frames))
        with contextlib.suppress(UserError):  # The folder may be read-only.
            write_bytes(path, content)
    rows = np.frombuffer(content, np.uint8).reshape(-1, 2, 32)
    return rows[:, 0], digest(rows[:, 1].tobytes())


def _in_parallel(function: Callable[[Frame], Any], frames: Sequence[Frame], among: Sequence[Frame]) -> Iterator[Any]:
    backend = "threading" if len(among) * among[0].size[0] * among[0].size[1] < FEW_PIXELS else "loky"
    return joblib.Parallel(-1, backend, return_as="generator")(map(joblib.delayed(function), frames))


def _is_whole(shard: epath.Path) -> bool:
    reader = ArrayRecordReader(os.fspath(shard))
    return bool(reader.ok() and reader.num_records())


def examples(dataset: Dataset, frames: Sequence[Frame], data_dir: DataDir) -> Sequence[Example]:
    """The frames for evaluation, decoded as they are read."""

    def example(index: int, record: Record) -> Example:
        frame = frames[index]
        return Example(frame.name, record["image"], record["depth"], frame.camera, frame.load_maps())

    return grain.MapDataset.source(records(dataset, frames, None, data_dir)).map_with_index(example)
