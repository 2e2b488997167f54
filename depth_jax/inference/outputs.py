"""A prediction as files."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from depth_jax.errors import choose
from depth_jax.inference.prediction import Prediction
from depth_jax.io import pictures
from depth_jax.io.files import replacing
from depth_jax.io.images import Pixels
from depth_jax.models.registry import with_settings

LEVELS = 65500  # Readers take the very highest for holes.
MOST_POINTS = 4_000_000


def save_color(path: Path, result: Prediction, photo: Pixels) -> None:
    pictures.save_picture(path, pictures.depth_picture(result.depth, pictures.depth_range(result.depth)))


def save_npy(path: Path, result: Prediction, photo: Pixels, name: str = "depth") -> None:
    with replacing(path) as draft:
        np.save(draft, result.map(name))


def save_png16(path: Path, result: Prediction, photo: Pixels, scale: float | None = None) -> None:
    """`scale` units a metre, with holes where that overflows; by default 1000, or the finest power of ten that fits.

    The sky need not fit. The text chunk "depth_scale" gives it.
    """
    farthest = float(result.depth.max(where=~result.sky, initial=1))
    scale = scale or 10.0 ** min(math.floor(math.log10(LEVELS / farthest)), 3)
    text = PngImagePlugin.PngInfo()
    text.add_text("depth_scale", f"{scale:g}")
    with replacing(path) as draft:
        levels = np.maximum(result.depth * np.float32(scale) + np.float32(0.5), 1)
        levels[levels >= LEVELS + 1] = 0
        Image.fromarray(levels.astype(np.uint16)).save(str(draft), pnginfo=text, compress_level=1)


def save_mask(path: Path, result: Prediction, photo: Pixels, max_error: float | None = None) -> None:
    with replacing(path) as draft:
        Image.fromarray(result.trusted(max_error) * np.uint8(255)).save(str(draft), compress_level=1)


def save_ply(
    path: Path,
    result: Prediction,
    photo: Pixels,
    axes: str = "viewer",
    pose: Any = None,
    max_error: float | None = None,
) -> None:
    """The trusted points, in metres."""
    stride = math.ceil(math.sqrt(result.depth.size / MOST_POINTS))
    kept, positions = (result := result.every(stride)).trusted(max_error), result.points(axes, pose)
    kind, dtype = ("double", "<f8") if np.abs(positions[0, 0]).max() > 1e4 else ("float", "<f4")  # Far from the origin.
    points = np.empty(kept.sum(), [("position", dtype, 3), ("color", "u1", 3)])
    points["position"], points["color"] = positions[kept], photo[::stride, ::stride][kept]
    properties = [*(f"{kind} {axis}" for axis in "xyz"), *(f"uchar {color}" for color in ("red", "green", "blue"))]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    with replacing(path) as draft:
        draft.write_bytes(
            "\n".join([*header, *(f"property {p}" for p in properties), "end_header\n"]).encode() + points.tobytes()
        )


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
    "mask": Output(save_mask, "_mask.png", "_mask"),
    "error": Output(functools.partial(save_npy, name="error"), "_error.npy", "_error.npy", "error"),
}


def choose_outputs(kinds: Sequence[str], **settings: Any) -> list[Output]:
    """Each takes those of the `settings` that it names, unless they are None."""
    outputs = [choose("output", kind, OUTPUTS) for kind in dict.fromkeys(kinds)]
    given = {name: value for name, value in settings.items() if value is not None}
    return [output._replace(save=with_settings(output.save, **given)) for output in outputs]
