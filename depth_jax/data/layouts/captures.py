"""Recordings that list their own files: TUM RGB-D's sequences, and nerfstudio's captures."""

import bisect
import re
from pathlib import Path
from typing import Any

from depth_jax.data.frames import Dataset, Source
from depth_jax.data.layouts.described import Entry
from depth_jax.data.layouts.folder import MILLIMETRES, Pair, assemble, child
from depth_jax.errors import UserError
from depth_jax.io.tables import number, read_lines, read_object

TUM_SCALE = 5000
TUM_GAP = 0.02  # Seconds between a photo and its depth, at most, as in the benchmark's own tools.
TUM_CAMERAS = {"1": (517.3, 516.5, 318.6, 255.3), "2": (520.9, 521.0, 325.1, 249.7), "3": (535.4, 539.2, 320.1, 247.6)}
NERFSTUDIO_KEYS = {"fl_x": "fx", "fl_y": "fy", "cx": "cx", "cy": "cy", "w": "width", "h": "height"}


def read_tum(source: Source) -> Dataset | None:
    photo_list, depth_list = child(source.path, "rgb.txt"), child(source.path, "depth.txt")
    if not (photo_list and depth_list):
        return None
    depths, pairs, alone = _timed(depth_list), [], []
    for time, photo in _timed(photo_list):
        index = bisect.bisect(depths, (time,))
        gap, depth = min((abs(other - time), path) for other, path in depths[max(index - 1, 0) : index + 1])
        if gap <= TUM_GAP:
            pairs.append(Pair(photo, depth))
        else:
            alone.append(photo.stem)
    if not pairs:
        raise UserError(f"No photo in {photo_list} is within {TUM_GAP} s of a depth map in {depth_list.name}.")
    defaults: dict[str, float] = {"depth_scale": TUM_SCALE}
    if match := re.search(r"freiburg([123])", source.path.name):
        defaults |= dict(zip(NERFSTUDIO_KEYS.values(), (*TUM_CAMERAS[match[1]], 640, 480), strict=True))
    return assemble(
        source, "TUM RGB-D", pairs, defaults, left_out={"with no depth near in time": alone} if alone else {}
    )


def read_nerfstudio(source: Source) -> Dataset | None:
    if not (path := child(source.path, "transforms.json")):
        return None
    capture, pairs, alone = read_object(path), [], []
    try:
        lists = {"train": "train", "val": "validation", "test": "test"}
        splits = {Path(name): split for key, split in lists.items() for name in capture.get(f"{key}_filenames", ())}
        for frame in capture["frames"]:
            photo = Path(frame["file_path"])
            if frame.get("depth_file_path") and (photo in splits or not splits):
                entry = Entry(splits.get(photo), None, _intrinsics(capture | frame, path))
                pairs.append(Pair(source.path / photo, source.path / frame["depth_file_path"], entry))
            else:
                alone.append(photo.stem)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not nerfstudio's: expected frames that each have a file_path.") from error
    if not pairs:  # Its depth may lie beside it all the same, for the plain folder's reader.
        return None
    left_out = {"with no depth or no split": alone} if alone else {}
    return assemble(source, "nerfstudio", pairs, {"depth_scale": MILLIMETRES}, left_out=left_out)


def _timed(path: Path) -> list[tuple[float, Path]]:
    rows = []
    for line in filter(None, map(str.strip, read_lines(path))):
        if match := re.fullmatch(r"(\d+\.?\d*)[\s,;]+(.+)", line):
            rows.append((float(match[1]), path.parent / match[2].replace("\\", "/")))
        elif rows and not line.startswith("#"):
            raise UserError(f"{path} has the line {line!r}; expected a time and a file.")
    if not rows:
        raise UserError(f"{path} lists no files; expected lines of a time and a file.")
    return sorted(rows)


def _intrinsics(frame: dict[str, Any], path: Path) -> dict[str, float]:
    if re.search("FISHEYE|EQUIRECT", str(frame.get("camera_model"))):
        raise UserError(f"{path} has the camera model {frame['camera_model']}. Undistort its photos to a pinhole's.")
    return {ours: number(frame[key], f"{key} in {path}") for key, ours in NERFSTUDIO_KEYS.items() if key in frame}
