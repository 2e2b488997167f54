"""A prediction as files."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from depth_jax.camera import Camera, unproject
from depth_jax.inference.predictor import Prediction
from depth_jax.io import pictures
from depth_jax.io.files import replacing
from depth_jax.io.images import Depth, Pixels
from depth_jax.io.opencv import cv2

LEVELS = 65500  # Readers take the very highest for holes.
MOST_POINTS = 4_000_000
STEEPEST = math.tan(math.radians(83))  # A surface seen more obliquely is a depth edge, unless it is flat.


def save_color(path: Path, result: Prediction, photo: Pixels) -> None:
    pictures.save_picture(path, pictures.depth_picture(result.depth, pictures.depth_range(result.depth)))


def save_npy(path: Path, result: Prediction, photo: Pixels, name: str = "depth") -> None:
    with replacing(path) as draft:
        np.save(draft, result.map(name))


def save_png16(path: Path, result: Prediction, photo: Pixels, scale: float | None = None) -> None:
    """`scale` units a metre, with holes where that overflows; by default 1000, or the finest power of ten that fits.

    The text chunk "depth_scale" gives it.
    """
    scale = scale or 10.0 ** min(math.floor(math.log10(LEVELS / float(result.depth.max()))), 3)
    text = PngImagePlugin.PngInfo()
    text.add_text("depth_scale", f"{scale:g}")
    with replacing(path) as draft:
        levels = np.maximum(result.depth * np.float32(scale) + np.float32(0.5), 1)
        levels[levels >= LEVELS + 1] = 0
        Image.fromarray(levels.astype(np.uint16)).save(str(draft), pnginfo=text, compress_level=1)


def save_ply(path: Path, result: Prediction, photo: Pixels) -> None:
    """In metres, with x right, y up and the camera looking along -z, as viewers expect."""
    stride = math.ceil(math.sqrt(result.depth.size / MOST_POINTS))
    depth, photo, camera = result.depth[::stride, ::stride], photo[::stride, ::stride], result.camera
    camera = Camera(camera.fx / stride, camera.fy / stride, camera.cx / stride, camera.cy / stride)
    steepness = np.hypot(
        *(slope * focal for slope, focal in zip(_slopes(np.log(depth)), (camera.fx, camera.fy), strict=True))
    )
    # Across a plane, the change in log depth per radian of view is the tangent of the angle it is seen at.
    kept = (steepness < STEEPEST) | _is_flat(depth)
    points = np.empty(kept.sum(), [("position", "<f4", 3), ("color", "u1", 3)])
    points["position"], points["color"] = unproject(depth, camera)[kept] * np.array([1, -1, -1], np.int8), photo[kept]
    properties = [*(f"float {axis}" for axis in "xyz"), *(f"uchar {color}" for color in ("red", "green", "blue"))]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    with replacing(path) as draft:
        draft.write_bytes(
            "\n".join([*header, *(f"property {p}" for p in properties), "end_header\n"]).encode() + points.tobytes()
        )


def _slopes(values: np.ndarray) -> list[np.ndarray]:
    """Per pixel, across and down."""
    return [cv2.Sobel(values, -1, *axis, scale=1 / 8, borderType=cv2.BORDER_REPLICATE) for axis in ((1, 0), (0, 1))]


def _is_flat(depth: Depth) -> np.ndarray:
    """Whether a pixel lies in a plane that is wider than an edge's blur. A plane's inverse depth has one slope."""
    slope, side = np.dstack(_slopes(1 / depth)), max(max(depth.shape) // 16, 8)
    energy, flat = np.square(slope).sum(-1), np.zeros(depth.shape, bool)
    for anchor in ((0, 0), (0, side - 1), (side - 1, 0), (side - 1, side - 1)):  # It may end on any side of the pixel.
        mean, square = (cv2.blur(x, (side, side), anchor=anchor) for x in (slope, energy))
        size = np.square(mean).sum(-1)
        flat |= (square < 1.15 * size) & (np.square(slope - mean).sum(-1) < 0.3 * size)
    return flat


class Output(NamedTuple):
    save: Callable[[Path, Prediction, Pixels], None]
    ending: str  # After the input's name.
    video_ending: str  # With no suffix, a folder of numbered frames.
    map: str = "depth"


OUTPUTS = {
    "color": Output(save_color, "_color.png", "_color.mp4"),
    "npy": Output(save_npy, ".npy", ".npy"),
    "png16": Output(save_png16, "_depth.png", "_depth"),
    "ply": Output(save_ply, ".ply", "_ply"),
    "error": Output(functools.partial(save_npy, name="error"), "_error.npy", "_error.npy", "error"),
}
