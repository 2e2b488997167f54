"""A folder of photos with no depth, for a teacher to label."""

import functools
from pathlib import Path

import numpy as np

from depth_jax.camera import TYPICAL_FOCAL, Camera
from depth_jax.data.frames import NO_TRUTH, Dataset, Frame, Source, stamp
from depth_jax.data.layouts.folder import files_in
from depth_jax.io.exif import exif_focal
from depth_jax.io.files import readable
from depth_jax.io.images import SUFFIXES, Depth, Pixels, open_image, read_photo, upright_size


def read(source: Source) -> Dataset | None:
    if not (source.path.is_dir() and any(path.suffix.lower() in SUFFIXES for path in source.path.iterdir())):
        return None
    frames = [_frame(path) for path in files_in(source.path, SUFFIXES).values()]
    return Dataset(readable(source.path.name), "photos", frames, truth=NO_TRUTH)


def _frame(path: Path) -> Frame:
    with open_image(path) as image:
        size, focal = upright_size(image), exif_focal(image)
    camera = Camera.centred(focal or TYPICAL_FOCAL * max(size), size, assumed=not focal)
    return Frame(readable(path.stem), size, (1, 1), camera, functools.partial(_load, path), stamp(path))


def _load(path: Path) -> tuple[Pixels, Depth]:
    return read_photo(path).pixels, np.zeros((1, 1), np.float32)
