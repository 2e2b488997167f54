"""Maps in files: depth, and the labels and edges that guide 3DBGES-UNet."""

import io
from pathlib import Path

import numpy as np

from depth_jax.camera import Size
from depth_jax.errors import UserError
from depth_jax.images import Depth, open_image, resize_photo, resize_truth

Maps = dict[str, np.ndarray]  # 8-bit, by name.

GUIDES = ("labels", "edges")
SATURATED = 65535


def read_map(path: Path, content: bytes | None = None) -> np.ndarray:
    """One channel as it is stored, from a .npy file or a picture. `content` stands in for a file in an archive."""
    if path.suffix.lower() != ".npy":
        with open_image(path, content and io.BytesIO(content)) as image:
            return np.asarray(image)
    try:
        return np.load(path, mmap_mode="r").squeeze()
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"{path} is not a readable .npy file: {error}") from error


def to_metres(stored: np.ndarray, scale: float) -> Depth:
    """`scale` is units per metre. Every kind of hole becomes 0."""
    valid = np.isfinite(stored) & (stored > 0) & (stored != np.float32(SATURATED))
    return np.where(valid, stored.astype(np.float32) / np.float32(scale), np.float32(0))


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
