"""A teacher labels each frame once, before training, wherever it has no truth. Every view then costs it nothing."""

import dataclasses
import functools
import hashlib
import io
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from etils import epath
from tqdm.auto import tqdm

from depth_jax.camera import Size
from depth_jax.data import Frame, sky
from depth_jax.data.frames import stamp
from depth_jax.data.records import DataDir, DepthFrames
from depth_jax.inference.batching import in_parallel
from depth_jax.inference.predictor import Predictor
from depth_jax.io.files import write_bytes
from depth_jax.io.images import resize_truth
from depth_jax.training.sets import Split


def labelled(split: Split, teacher: Predictor, size: Size, data_dir: DataDir) -> Split:
    """Its training frames with their holes filled, at no more than `size`. The labels are kept beside the records."""
    if split.dataset.truth == "filled":
        return split
    weights = hashlib.sha256()
    for leaf in jax.tree.leaves(teacher.variables):
        weights.update(np.asarray(leaf).tobytes())
    folder = DepthFrames({}, None, data_dir=data_dir).data_dir_root / "depth_labels"
    settings = {"teacher": weights.hexdigest(), "framing": teacher.framing, "max_depth": split.dataset.max_depth}

    def label(frame: Frame) -> Frame:
        shape = min(frame.size[0], size[0]), min(frame.size[1], size[1])
        path = folder / f"{stamp(frame=(frame.stamp, frame.camera), shape=shape, **settings)}.npz"
        if not path.exists():
            np.savez_compressed(content := io.BytesIO(), **_labels(frame, teacher, split.dataset.max_depth, shape))
            write_bytes(path, content.getvalue())
        load = functools.partial(_load, frame.load, path)
        load_maps = functools.partial(_load_maps, frame.load_maps, path)
        return dataclasses.replace(frame, depth_size=shape, stamp=path.stem, load=load, load_maps=load_maps)

    frames = tqdm(in_parallel(label, split.frames), f"label {split.name}", len(split.frames), leave=False, disable=None)
    return dataclasses.replace(split, frames=list(frames))


def _labels(frame: Frame, teacher: Predictor, max_depth: float | None, shape: Size) -> dict[str, Any]:
    """The truth corrects the teacher around it, so that the two meet without a step."""
    example = frame.decode(max_depth)
    camera, known = None if frame.camera.assumed else frame.camera, example.depth if example.depth.any() else None
    result = teacher.predict(example.image, camera=camera, known=known, refine=True)
    truth, given = (
        resize_truth(x, shape) for x in (example.depth, (example.maps or {}).get("sky", np.zeros((1, 1), np.uint8)))
    )
    is_sky = np.where(given == sky.UNKNOWN, resize_truth(result.sky, shape), given == sky.SKY) & (truth == 0)
    taught = np.where(is_sky | resize_truth(result.sky, shape), 0, resize_truth(result.depth, shape))
    labels = np.where(is_sky, sky.SKY, sky.SOLID) if "sky" in result.maps else given
    return {"depth": np.where(truth > 0, truth, taught).astype(np.float32), "sky": labels.astype(np.uint8)}


def _read(path: epath.Path) -> Any:
    return np.load(io.BytesIO(path.read_bytes()))


def _load(load: Callable[[], Any], path: epath.Path) -> tuple[np.ndarray, np.ndarray]:
    return load()[0], _read(path)["depth"]


def _load_maps(load: Callable[[], Any], path: epath.Path) -> dict[str, np.ndarray]:
    return maps | {"sky": _read(path)["sky"]} if "sky" in (maps := load()) else maps
