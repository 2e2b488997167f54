"""NYU Depth v2 as arrays: the labelled .mat, FastDepth's .h5 files, and TFDS's copy of those."""

import contextlib
import functools
import io
import json
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from depth_jax.camera import Camera
from depth_jax.data.frames import Dataset, Frame, Source, stamp
from depth_jax.data.layouts.search import find, refuse_list
from depth_jax.errors import UserError
from depth_jax.io.images import Depth, Pixels, open_image, read_photo
from depth_jax.io.maps import to_metres

SIZE = (480, 640)
CAMERA = Camera(518.8579, 519.4696, 325.5824, 253.7362)


def frame(name: str, load: Callable[[], tuple[Pixels, Depth]], stamp: str, split: str, scene: str | None) -> Frame:
    # The raw release numbers a room's recordings kitchen_0028a, kitchen_0028b and so on.
    return Frame(name, SIZE, SIZE, CAMERA, load, stamp, split, scene and re.sub(r"(?<=\d)[a-z]?(_out)?$", "", scene))


def file_frame(path: Path, load: Callable[[], tuple[Pixels, Depth]], stamp: str, *, is_test: bool) -> Frame:
    """A training frame's folder is its scene, and part of its name, since every scene numbers its files afresh."""
    if is_test:
        return frame(path.stem, load, stamp, "test", None)
    return frame(f"{path.parent.name}_{path.stem}", load, stamp, "train", path.parent.name)


def dataset(layout: str, frames: list[Frame], truth: str) -> Dataset:
    return Dataset("NYU Depth v2", layout, frames, max_depth=10.0, truth=truth)


def read_mat(source: Source) -> Dataset | None:
    import scipy.io

    is_given = source.path.suffix.lower() == ".mat"
    if not (path := source.path if is_given else next(find(source.path, r"nyu_depth_v2_labeled\.mat", 2), None)):
        return None
    splits_file = source.split_file or path.with_name("splits.mat")
    try:
        listed = scipy.io.loadmat(str(splits_file), appendmat=False)
        splits = {int(number) - 1: split for split in ("train", "test") for number in listed[f"{split}Ndxs"].flat}
    except (OSError, KeyError, ValueError, IndexError, scipy.io.matlab.MatReadError) as error:
        raise UserError(
            f"{splits_file} is missing or unreadable. Put splits.mat, from NYU's page for the indoor segmentation "
            f"paper, beside {path.name}, or name it with --split-file."
        ) from error
    with _open_h5(path) as file:
        count = len(file["images"])
        scenes = [file[ref][()].astype("<u2").tobytes().decode("utf-16-le") for ref in np.ravel(file.get("scenes", []))]
    if unlisted := set(range(count)) - splits.keys():
        raise UserError(f"{splits_file} gives no split for frame {min(unlisted) + 1} of {path}.")
    key, scale = "rawDepths" if source.truth == "raw" else "depths", source.depth_scale or 1.0
    stamped = stamp(path, key=key, scale=scale)
    frames = [
        frame(f"{i + 1:04d}", functools.partial(_load_mat, path, key, i, scale), f"{stamped}{i}", splits[i], scene)
        for i, scene in enumerate(scenes or [None] * count)
    ]
    return dataset("labelled .mat", frames, "raw" if key == "rawDepths" else "filled")


def read_h5(source: Source) -> Dataset | None:
    frames, scale = [], source.depth_scale or 1.0
    for folder in find(source.path, "train|val", 2):
        is_test = folder.name.lower() == "val"  # What FastDepth calls validation is the official test set.
        for path in find(folder, r".*\.h5", 2):
            load, stamped = functools.partial(_load_h5, path, scale), stamp(path, scale=scale)
            frames.append(file_frame(path, load, stamped, is_test=is_test))
    if not frames:
        return None
    refuse_list(source, "FastDepth's layout")
    return dataset("FastDepth .h5", frames, "filled")


def read_tfds(source: Source) -> Dataset | None:
    """Reads the files themselves, since TFDS needs TensorFlow to open its default format."""
    for info in find(source.path, r"dataset_info\.json", 3):
        if "nyu_depth_v2" in info.read_text(encoding="utf-8"):
            break
    else:
        return None
    refuse_list(source, "TFDS's nyu_depth_v2")
    frames: list[Frame] = []
    for split in json.loads(info.read_text(encoding="utf-8"))["splits"]:
        ours, scale = "train" if split["name"] == "train" else "test", source.depth_scale or 1.0
        shards = sorted(info.parent.glob(f"*-{split['name']}.*-of-*"))
        places = [(shard, place) for shard in shards for place in _places(shard)]
        if len(places) != (expected := sum(map(int, split["shardLengths"]))):
            raise UserError(
                f"{info.parent} has {len(places)} of its {expected} {split['name']} frames. Prepare it again."
            )
        stamps = {shard: stamp(shard, scale=scale) for shard in shards}
        for index, (shard, place) in enumerate(places):
            load = functools.partial(_load_example, shard, place, scale)
            frames.append(frame(f"{ours}_{index:05d}", load, f"{stamps[shard]}{place}", ours, None))
    return dataset("TFDS nyu_depth_v2", frames, "filled")


@contextlib.contextmanager
def _open_h5(path: Path) -> Iterator[Any]:
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError) as error:
        raise UserError(f"{path} is not a readable NYU file: {error}") from error


def _load_mat(path: Path, key: str, index: int, scale: float) -> tuple[Pixels, Depth]:
    with _open_h5(path) as file:
        return np.ascontiguousarray(file["images"][index].T), to_metres(np.ascontiguousarray(file[key][index].T), scale)


def _load_h5(path: Path, scale: float) -> tuple[Pixels, Depth]:
    with _open_h5(path) as file:
        return np.stack(file["rgb"][()], axis=-1), to_metres(file["depth"][()], scale)


def _places(shard: Path) -> Iterator[int]:
    """Where each record is. In a TFRecord, that is a length, a checksum, the bytes, and another checksum."""
    if ".array_record" in shard.name:
        yield from range(len(_array_records(shard)))
        return
    size = shard.stat().st_size
    with shard.open("rb") as file:
        while (start := file.tell()) + 8 <= size:
            (length,) = struct.unpack("<Q", file.read(8))
            if start + length + 16 > size:
                return
            yield start
            file.seek(start + length + 16)


def _array_records(shard: Path) -> Any:
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    return ArrayRecordDataSource(str(shard))


def _load_example(shard: Path, place: int, scale: float) -> tuple[Pixels, Depth]:
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    if ".array_record" in shard.name:
        record = _array_records(shard)[place]
    else:
        with shard.open("rb") as file:
            file.seek(place)
            record = file.read(struct.unpack("<QI", file.read(12))[0])
    try:
        features = tf_example_pb2.Example.FromString(record).features.feature
        depth = np.array(features["depth"].float_list.value, np.float32).reshape(SIZE)
    except (DecodeError, ValueError) as error:
        raise UserError(f"{shard} has a damaged record: {error}") from error
    with open_image(shard, io.BytesIO(features["image"].bytes_list.value[0])) as image:
        return read_photo(image).pixels, to_metres(depth, scale)
