"""KITTI: the raw drives, with lidar scans or annotated depth, and the depth benchmark's validation frames."""

import collections
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from depth_jax.camera import Camera, Size
from depth_jax.data.frames import Dataset, Frame, Source, stamp
from depth_jax.data.layouts import lidar
from depth_jax.data.layouts.search import find, load_pair, refuse_list
from depth_jax.errors import UserError, some
from depth_jax.io.images import open_image
from depth_jax.io.tables import read_list

SCALE = 256.0
DRIVE = r"\d{4}_\d\d_\d\d_drive_\d{4}_sync"
SELECTION_SIZE = (352, 1216)


def _drives(numbers: dict[str, tuple[int, ...]]) -> frozenset[str]:
    return frozenset(f"2011_{day}_drive_{number:04d}_sync" for day in numbers for number in numbers[day])


# The split of Eigen et al. (2014). KITTI's own train and val folders cut across it.
EIGEN_TEST = _drives({
    "09_26": (2, 9, 13, 20, 23, 27, 29, 36, 46, 48, 52, 56, 59, 64, 84, 86, 93, 96, 101, 106, 117),
    "09_28": (2,), "09_29": (71,), "09_30": (16, 18, 27), "10_03": (27, 47),
})  # fmt: skip
EIGEN_TRAIN = _drives({
    "09_26": (1, 5, 11, 14, 15, 17, 18, 19, 22, 28, 32, 35, 39, 51, 57, 60, 61, 70, 79, 87, 91, 95, 104, 113),
    "09_28": (1,), "09_29": (4, 26), "09_30": (20, 28, 33, 34), "10_03": (34, 42),
})  # fmt: skip

# Both colour cameras, rectified, by recording day.
CAMERAS = {
    "2011_09_26": Camera(721.5377, 721.5377, 609.5593, 172.8540),
    "2011_09_28": Camera(707.0493, 707.0493, 604.0814, 180.5066),
    "2011_09_29": Camera(718.3351, 718.3351, 600.3891, 181.5122),
    "2011_09_30": Camera(707.0912, 707.0912, 601.8873, 183.1104),
    "2011_10_03": Camera(718.8560, 718.8560, 607.1928, 185.2157),
}

# BTS writes DRIVE/image_02/data/FRAME.png, and monodepth2 DRIVE FRAME l.
_LINE = rf"({DRIVE})(?:/image_0([23])/data/(\d+)| (\d+) ([lr])\b)"


class Shot(NamedTuple):
    drive: str
    side: str  # image_02 is the left camera, and image_03 the right.
    number: int

    def __str__(self) -> str:
        return f"{self.drive}_{self.number:010d}_{self.side}"


def read_drives(source: Source) -> Dataset | None:
    """Photos and truth may lie in separate trees or in one, so each is looked for in every folder of its drive."""
    folders = list(find(source.path, DRIVE, 4))
    if not folders:
        return None
    photos, annotated = _shots(folders, "{}/data"), _shots(folders, "proj_depth/groundtruth/{}")
    if not photos:
        raise UserError(f"{source.path} has drives, but no photos. Name a folder that also holds KITTI's raw data.")
    truth = source.truth if source.truth in ("lidar", "lidar-forward") else "annotated" if annotated else "lidar"
    spans: dict[str, list[int]] = collections.defaultdict(list)
    for shot in annotated:
        spans[shot.drive].append(shot.number)
    ends = {drive: (min(numbers), max(numbers)) for drive, numbers in spans.items()}

    frames, left_out, sizes = [], collections.defaultdict(list), dict[str, Size]()
    for shot in _listed(source, photos) if source.split_file else (s for s in photos if s.side == "image_02"):
        photo, (first, last) = photos[shot], ends.get(shot.drive, (0, -1))
        if not source.split_file and shot.drive not in EIGEN_TRAIN and shot.drive not in EIGEN_TEST:
            left_out["of drives outside the Eigen split"].append(str(shot))
            continue
        if truth == "annotated" and not first <= shot.number <= last:  # A drive's first and last five have none.
            left_out["with no annotated depth"].append(str(shot))
            continue
        if shot.drive not in sizes:
            with open_image(photo) as image:
                sizes[shot.drive] = image.height, image.width
        if truth != "annotated":
            files = lidar.files(photo)
            if not source.split_file and not files[0].exists():
                left_out["with no lidar scan"].append(str(shot))
                continue
            load = functools.partial(lidar.load, photo, *files, side=shot.side, forward=truth == "lidar-forward")
            stamped = stamp(photo, *files, truth=truth)
        elif shot in annotated:
            load = functools.partial(load_pair, photo, annotated[shot], source.depth_scale or SCALE)
            stamped = stamp(photo, annotated[shot], scale=source.depth_scale)
        elif source.split_file:
            raise UserError(f"{source.path} lacks the annotated depth of {shot}, which {source.split_file} lists.")
        else:
            left_out["with no annotated depth"].append(str(shot))
            continue
        size, split = sizes[shot.drive], "test" if shot.drive in EIGEN_TEST else "train"
        frames.append(Frame(str(shot), size, size, _camera(shot.drive), load, stamped, split, shot.drive))
    if not frames:
        raise UserError(f"{source.path} has only frames {' or '.join(left_out)}. --split-file can name others.")
    return Dataset("KITTI", "KITTI drives", frames, truth=truth, left_out=left_out)


def read_selection(source: Source) -> Dataset | None:
    if not (folder := next(find(source.path, "val_selection_cropped", 2), None)):
        return None
    refuse_list(source, "val_selection_cropped")
    frames, scale, size = [], source.depth_scale or SCALE, SELECTION_SIZE
    for photo in find(folder / "image", rf"{DRIVE}_image_.*\.png", 1):
        drive = photo.name.partition("_image_")[0]
        depth = folder / "groundtruth_depth" / photo.name.replace("_image_", "_groundtruth_depth_", 1)
        load, camera = functools.partial(load_pair, photo, depth, scale), Camera.centred(_camera(drive).fx, size)
        frames.append(Frame(photo.stem, size, size, camera, load, stamp(photo, depth, scale=scale), "test", drive))
    if not frames:
        raise UserError(f"{folder / 'image'} holds no photos.")
    return Dataset("KITTI", "KITTI val_selection_cropped", frames, truth="annotated")


def _shots(folders: list[Path], place: str) -> dict[Shot, Path]:
    """Where a PNG and a JPEG of one shot lie side by side, the PNG."""
    return {
        Shot(folder.name, side, int(path.stem)): path
        for folder in folders
        for side in ("image_02", "image_03")
        for path in find(folder / place.format(side), r"\d+\.(jpg|png)", 1)
    }


def _listed(source: Source, photos: dict[Shot, Path]) -> Iterator[Shot]:
    assert source.split_file
    rows = read_list(source.split_file, _LINE, "DRIVE FRAME l, or DRIVE/image_02/data/FRAME.png")
    shots = dict.fromkeys(
        Shot(drive, f"image_0{digit or {'l': 2, 'r': 3}[letter]}", int(padded or number))
        for drive, digit, padded, number, letter in map(re.Match.groups, rows)
    )
    drives = {shot.drive for shot in shots}
    if drives & EIGEN_TEST and drives - EIGEN_TEST:
        shared = some(sorted(drives & EIGEN_TEST), 3)
        raise UserError(f"{source.split_file} mixes training drives with the test drives {shared}. List one kind.")
    if missing := [shot for shot in shots if shot not in photos]:
        raise UserError(f"{source.split_file} lists photos that {source.path} lacks: {some(missing, 3)}.")
    return iter(shots)


def _camera(drive: str) -> Camera:
    if drive[:10] not in CAMERAS:
        raise UserError(
            f"{drive} is from no day that KITTI was recorded on. Put other cameras' frames in an own folder."
        )
    return CAMERAS[drive[:10]]
