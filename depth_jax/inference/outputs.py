"""A prediction as files."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from depth_jax import pictures
from depth_jax.camera import Camera, unproject
from depth_jax.files import replacing
from depth_jax.images import Depth, Pixels

MOST_POINTS = 4_000_000
STEEPEST = math.tan(math.radians(83))  # A surface seen more obliquely is taken for the blur across a depth edge.


def save_npy(path: Path, depth: Depth, photo: Pixels, camera: Camera) -> None:
    with replacing(path) as draft:
        np.save(draft, depth)


def save_color(path: Path, depth: Depth, photo: Pixels, camera: Camera) -> None:
    limits = pictures.depth_range(depth)
    pictures.save_picture(path, pictures.with_scale_bar(pictures.colorize(depth, limits), limits))


def save_png16(path: Path, depth: Depth, photo: Pixels, camera: Camera) -> None:
    """Millimetres, or the finest power of ten that fits. The text chunk "depth_scale" gives the units per metre."""
    scale = 10.0 ** min(math.floor(math.log10(65534 / float(depth.max()))), 3)  # Sensors mark holes with 65535 and 0.
    text = PngImagePlugin.PngInfo()
    text.add_text("depth_scale", f"{scale:g}")
    with replacing(path) as draft:
        levels = (depth * np.float32(scale) + np.float32(0.5)).clip(1, 65534).astype(np.uint16)
        Image.fromarray(levels).save(str(draft), pnginfo=text, compress_level=1)


def save_ply(path: Path, depth: Depth, photo: Pixels, camera: Camera) -> None:
    """In metres, with x right, y up and the camera looking along -z, as viewers expect."""
    stride = math.ceil(math.sqrt(depth.size / MOST_POINTS))
    depth, photo = depth[::stride, ::stride], photo[::stride, ::stride]
    camera = Camera(camera.fx / stride, camera.fy / stride, camera.cx / stride, camera.cy / stride)
    # Across a plane, the change in log depth per radian of view is the tangent of the angle it is seen at.
    across, down = (
        cv2.Sobel(np.log(depth), -1, *axis, scale=1 / 8, borderType=cv2.BORDER_REPLICATE) for axis in ((1, 0), (0, 1))
    )
    kept = np.hypot(across * camera.fx, down * camera.fy) < STEEPEST
    points = np.empty(kept.sum(), [("position", "<f4", 3), ("color", "u1", 3)])
    points["position"], points["color"] = unproject(depth, camera)[kept] * np.array([1, -1, -1], np.int8), photo[kept]
    properties = [*(f"float {axis}" for axis in "xyz"), *(f"uchar {color}" for color in ("red", "green", "blue"))]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    with replacing(path) as draft:
        draft.write_bytes(
            "\n".join([*header, *(f"property {p}" for p in properties), "end_header\n"]).encode() + points.tobytes()
        )


class Output(NamedTuple):
    save: Callable[[Path, Depth, Pixels, Camera], None]
    ending: str  # After the input's name.
    video_ending: str  # With no suffix, a folder of numbered frames.


OUTPUTS = {
    "color": Output(save_color, "_color.png", "_color.mp4"),
    "npy": Output(save_npy, ".npy", ".npy"),
    "png16": Output(save_png16, "_depth.png", "_depth"),
    "ply": Output(save_ply, ".ply", "_ply"),
}
