"""Depth maps as pictures for people: near is bright, far is dark, holes are grey."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from depth_jax.files import replacing
from depth_jax.images import Depth, Pixels, resize_photo, resize_prediction, resize_truth

Range = tuple[float, float]

HOLE = 96


def depth_range(depth: Depth) -> Range:
    """Metres that span all but the outliers."""
    step = max(min(depth.shape) // 128, 1)
    valid = depth[::step, ::step][depth[::step, ::step] > 0]
    near, far = np.percentile(valid, (1, 99)) if valid.size else (1.0, 10.0)
    return float(near), float(max(far, near * 1.05))


def colorize(depth: Depth, limits: Range) -> Pixels:
    """Colours by log depth, so that equal ratios look equally different."""
    near, far = limits
    share = np.log(np.clip(depth, near, far) / np.float32(near)) / np.float32(np.log(far / near))
    pixels = cv2.applyColorMap((255 - 235 * share).astype(np.uint8), cv2.COLORMAP_MAGMA)[..., ::-1]
    return np.where(depth[..., None] > 0, pixels, np.uint8(HOLE))


def with_scale_bar(pixels: Pixels, limits: Range) -> Pixels:
    """Adds a strip below the picture that reads colours off in metres."""
    width = pixels.shape[1]
    height = max(width // 32, 20)
    bar = Image.fromarray(colorize(np.tile(np.geomspace(*limits, width), (height, 1)), limits))
    draw, font = ImageDraw.Draw(bar), ImageFont.load_default(0.8 * height)
    for share, anchor, ink in ((0.01, "lm", "black"), (0.5, "mm", "white"), (0.99, "rm", "white")):
        metres = limits[0] * (limits[1] / limits[0]) ** share
        draw.text((share * width, height / 2), f"{metres:.2f} m", ink, font, anchor)
    return np.concatenate([pixels, np.asarray(bar)])


def comparison(rows: Iterable[tuple[Pixels, Depth, Depth]], width: int = 320) -> Pixels:
    """Photo, truth and prediction side by side, each row on its truth's colour scale."""
    strips = []
    for photo, truth, prediction in rows:
        size, limits = (max(round(width * photo.shape[0] / photo.shape[1]), 1), width), depth_range(truth)
        maps = resize_truth(truth, size), resize_prediction(prediction, size)
        panels = [with_scale_bar(colorize(depth, limits), limits) for depth in maps]
        caption = np.zeros((len(panels[0]) - size[0], width, 3), np.uint8)
        strips.append(np.hstack([np.vstack([resize_photo(photo, size), caption]), *panels]))
    return np.vstack(strips)


def save_picture(path: Path, pixels: Pixels) -> None:
    with replacing(path) as draft:
        Image.fromarray(pixels).save(draft, compress_level=1)
