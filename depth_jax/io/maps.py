"""Maps in files: depth, and the labels and edges that guide 3DBGES-UNet."""

import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from depth_jax.camera import Size
from depth_jax.errors import UserError
from depth_jax.io import images
from depth_jax.io.images import Depth, check_size, open_image, resize_photo, resize_truth

Maps = dict[str, np.ndarray]  # 8-bit, by name.

GUIDES = ("labels", "edges")
DEPTH_SUFFIXES = (".exr", ".npy", ".pfm", ".pgm", ".png", ".tif", ".tiff")
SATURATED = (65504, 65535)  # The largest half-precision number, and the largest 16-bit one.
INFINITY = 1e8  # Renderers write 1e9 and more for "nothing here".


class MapHeader(NamedTuple):
    size: tuple[int, ...]  # Upright.
    is_float: bool
    orientation: int = 1


def read_header(path: Path) -> MapHeader:
    if path.suffix.lower() == ".exr":
        with _open_exr(path, header_only=True) as file:
            low, high = file.header()["dataWindow"]
            check_size(size := (int(high[1]) - int(low[1]) + 1, int(high[0]) - int(low[0]) + 1))
        return MapHeader(size, is_float=True)
    if path.suffix.lower() == ".npy":
        array = read_map(path)
        return MapHeader(array.shape, np.issubdtype(array.dtype, np.floating))
    with open_image(path) as image:
        if len(image.getbands()) > 1 or image.mode == "P":
            raise UserError("It is a colour picture; expected one channel of depth values.")
        return MapHeader(images.upright_size(image), image.mode == "F", images.orientation(image))


def read_map(path: Path, content: bytes | None = None) -> np.ndarray:
    """One channel's stored values, upright. `content` stands in for a picture in an archive."""
    if path.suffix.lower() == ".exr":
        return _read_exr(path)
    if path.suffix.lower() != ".npy":
        with open_image(path, content and io.BytesIO(content)) as image:
            return np.asarray(images.upright(image))
    try:
        array = np.load(path, mmap_mode="r").squeeze()
        if array.dtype.kind not in "biuf":
            raise ValueError(f"it holds {array.dtype}, not numbers.")
        check_size((len(array), array.size // len(array)) if array.ndim and array.size else (0, 0))
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise UserError(f"{path} is not a readable .npy file: {error}") from error
    return array


def _read_exr(path: Path) -> np.ndarray:
    read_header(path)
    with _open_exr(path, separate_channels=True) as file:
        channels = {name: channel.pixels.copy() for name, channel in file.channels().items() if name != "A"}
    depths = [x for name, x in channels.items() if re.search(r"(^|\.)z$|depth", name.lower())] or [*channels.values()]
    if not depths or any(not np.array_equal(x, depths[0], equal_nan=True) for x in depths):
        raise UserError(f"{path} has the channels {', '.join(channels)}; expected one, or one named Z.")
    return depths[0]


@contextlib.contextmanager
def _open_exr(path: Path, **options: bool) -> Iterator[Any]:
    import OpenEXR

    try:
        with path.open("rb") as stream, OpenEXR.File(stream, **options) as file:
            yield file
    except (RuntimeError, ValueError, IndexError) as error:
        raise UserError(f"{path} is not a readable EXR file: {error}") from error


def to_metres(stored: np.ndarray, scale: float) -> Depth:
    """`scale` is units per metre. Every kind of hole becomes 0."""
    stored = stored.astype(np.float32)
    valid = (stored > 0) & (stored < INFINITY) & (stored != SATURATED[0]) & (stored != SATURATED[1])
    # A renderer's far plane is one value, far behind all the others.
    farthest = stored.max(where=valid, initial=0)
    if farthest >= 100 * scale and 0 < 10 * stored.max(where=valid & (stored < farthest), initial=0) < farthest:
        valid &= stored < farthest
    return np.where(valid, stored / np.float32(scale), np.float32(0))


def find_maps(folder: Path, name: str, kinds: tuple[str, ...] = GUIDES) -> dict[str, Path]:
    paths = {kind: folder / kind / f"{name}.png" for kind in kinds}
    for path in paths.values():
        if not path.is_file():
            needs = " and ".join(f"{kind}/NAME.png" for kind in kinds)
            raise UserError(f"{path} does not exist. Each photo needs {needs}; --guides names their folder.")
    return paths


def read_maps(paths: dict[str, Path]) -> Maps:
    return {kind: check_map(read_map(path), path) for kind, path in paths.items()}


def check_map(array: np.ndarray, origin: object) -> np.ndarray:
    if array.ndim != 2 or array.dtype not in (np.uint8, bool):
        raise UserError(f"{origin} holds {array.dtype} of shape {array.shape}; expected one 8-bit channel.")
    return array * np.uint8(255) if array.dtype == bool else array


def resize_maps(maps: Maps, size: Size) -> Maps:
    """Labels must not blend, and thin edges must not be skipped."""
    return {name: (resize_photo if name == "edges" else resize_truth)(x, size) for name, x in maps.items()}
