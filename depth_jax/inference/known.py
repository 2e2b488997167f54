"""The depths that a user already knows: their checks, their files, and their use outside `jit`."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from depth_jax import runtime
from depth_jax.camera import Size
from depth_jax.camera.checks import are_proportional
from depth_jax.errors import UserError, some
from depth_jax.inference import correction
from depth_jax.io.images import Depth, open_image
from depth_jax.io.maps import DEPTH_SUFFIXES, read_map, to_metres

WRONG_UNIT = 20.0  # No model is out by such a factor.
LARGEST_CHIP = 64  # Zones a side. A time-of-flight chip's grid is square, whatever the photo's shape.


class OnlyHoles(UserError):
    pass


def check_shape(known: Any, size: Size) -> None:
    shape = known.shape
    if len(shape) != 2 or not known.size:
        raise UserError(f"The known depth has shape {shape}; expected a map, (height, width), with 0 in its holes.")
    if not (shape[0] == shape[1] <= LARGEST_CHIP or (min(shape) > 3 and are_proportional(shape, size))):
        hint = "It seems transposed or turned." if are_proportional(shape[::-1], size) else "Project it into that view."
        raise UserError(f"The known depth has shape {shape}, but must cover the view of a photo of {size}. {hint}")
    if not jax.numpy.issubdtype(known.dtype, np.floating):
        raise UserError(f"The known depth is {known.dtype}; expected float metres. Divide millimetres by 1000.")


def corrected(maps: dict[str, Depth], known: Depth) -> dict[str, Depth]:
    fitted = correction.sample(known, correction.FITTED)
    if not fitted.depth[0]:
        raise OnlyHoles("The known depth is all holes: none of its values is a finite number above 0.")
    dense = correction.sample(known, correction.MOST) if fitted.depth[-1] else None
    maps, log_ratio = jax.device_get(_compiled()(maps, fitted, dense))
    if abs(log_ratio) > math.log(WRONG_UNIT):
        raise UserError(
            f"The known depth is about {math.exp(log_ratio):.3g} times the predicted one, so it is in another unit. "
            "Give metres, or for a file, its units per metre with --depth-scale."
        )
    return maps


@functools.cache
def _compiled() -> Callable[..., Any]:
    return runtime.jit(correction.correct, small=True)


def find_known(source: Path, name: str, *, is_video: bool) -> Path:
    """In a folder, an input's is named as it is, or as `predict` would name its output."""
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    if not source.is_dir():
        return source
    paths = [path for stem in (name, f"{name}_depth") for path in _by_stem(source).get(stem.casefold(), ())]
    if is_video and not paths and "000000" in _by_stem(source):
        return source
    if len(paths) != 1:
        found = f"it has {some([path.name for path in paths])}" if paths else "it has none"
        raise UserError(f"{source} needs one depth map named {name}; {found}.")
    return paths[0]


def read_known(path: Path, scale: float | None) -> Depth:
    """`scale` is units per metre."""
    stored = read_map(path)
    if path.suffix.lower() == ".png" and not scale:
        with open_image(path) as image:
            scale = float(image.info.get("depth_scale", 0))
    return _in_metres(stored, scale, path)


def read_known_frames(path: Path, scale: float | None) -> Callable[[int], Depth | None]:
    """By a frame's index: from a folder of 000000.png and so on, in which any may be missing, or from one array."""
    if path.is_dir():
        files = {int(stem): paths[0] for stem, paths in _by_stem(path).items() if stem.isdecimal()}
        if not files:
            raise UserError(f"{path} holds no depth maps named by their frame, as 000000.png is.")
        return lambda index: read_known(files[index], scale) if index in files else None
    if (frames := read_map(path)).ndim != 3:
        raise UserError(f"{path} has shape {frames.shape}; a video needs (frames, height, width), or a folder of maps.")

    def read(index: int) -> Depth:
        if index >= len(frames):
            raise UserError(f"{path} has {len(frames)} frames, and the video has more.")
        return _in_metres(frames[index], scale, path)

    return read


def _in_metres(stored: np.ndarray, scale: float | None, path: Path) -> Depth:
    if not (scale or np.issubdtype(stored.dtype, np.floating)):
        raise UserError(f"{path} holds integers of no stated unit. Pass --depth-scale, such as 1000 for millimetres.")
    return to_metres(np.atleast_2d(stored), scale or 1.0)


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    return _listed(folder, folder.stat().st_mtime_ns)


@functools.lru_cache(4)  # Every photo of a folder looks in it.
def _listed(folder: Path, _: int) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in DEPTH_SUFFIXES or path.is_dir():
            found.setdefault((path.name if path.is_dir() else path.stem).casefold(), []).append(path)
    return found
