"""Depth maps as pictures for people: near is bright, far is dark, holes are grey."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from depth_jax.io.files import PathLike, write_bytes
from depth_jax.io.images import Depth, Pixels, resize_photo, resize_prediction, resize_truth

Range = tuple[float, float]

_COLORS = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_MAGMA).reshape(256, 1, 3)[..., ::-1].copy()
_COLORS[0] = 96  # Holes.


def depth_range(depth: Depth) -> Range:
    """Metres that span all but the outliers."""
    step = max(min(depth.shape) // 128, 1)
    valid = depth[::step, ::step][depth[::step, ::step] > 0]
    near, far = np.percentile(valid, (1, 99)) if valid.size else (1.0, 10.0)
    return float(near), float(max(far, near * 1.05))


def colorize(depth: Depth, limits: Range) -> Pixels:
    """Colours by log depth, so that equal ratios look equally different."""
    near, far = limits
    shade = np.clip(depth, near, far)  # In place from here on, since a photo may be very large.
    np.log(np.divide(shade, near, out=shade), out=shade)
    shade *= -235 / math.log(far / near)
    shade += 255
    return cv2.applyColorMap(np.where(depth > 0, shade.astype(np.uint8), np.uint8(0)), _COLORS)


def with_scale_bar(pixels: Pixels, limits: Range) -> Pixels:
    """Adds a strip below the picture that reads colours off in metres."""
    width = pixels.shape[1]
    height = max(min(width // 32, len(pixels)), 20)
    bar = Image.fromarray(colorize(np.geomspace(*limits, width)[None], limits).repeat(height, axis=0))
    draw, font = ImageDraw.Draw(bar), ImageFont.load_default(0.8 * height)
    for share, anchor, ink in ((0.01, "lm", "black"), (0.5, "mm", "white"), (0.99, "rm", "white")):
        metres = limits[0] * (limits[1] / limits[0]) ** share
        draw.text((share * width, height / 2), f"{metres:.2f} m", ink, font, anchor)
    return np.concatenate([pixels, np.asarray(bar)])


def comparison(
    rows: Iterable[Sequence[Any]], captions: Iterable[str], titles: Sequence[str], width: int = 320
) -> Pixels:
    """Each row is a photo, its truth and some predictions, which `titles` name, on the truth's colour scale."""
    strips, font = [], ImageFont.load_default(11)

    def label(text: str, height: int) -> Pixels:
        strip = Image.new("RGB", (width, height))
        ImageDraw.Draw(strip).text((width // 2, height // 2), text, "white", font, "mm")
        return np.asarray(strip)

    for (photo, truth, *predictions), text in zip(rows, captions, strict=True):
        size = min(max(round(width * photo.shape[0] / photo.shape[1]), 1), 4 * width), width
        maps, limits = (
            [resize_truth(truth, size), *(resize_prediction(x, size) for x in predictions)],
            depth_range(truth),
        )
        panels = [with_scale_bar(colorize(depth, limits), limits) for depth in maps]
        strips.append(
            np.hstack([np.vstack([resize_photo(photo, size), label(text, len(panels[0]) - size[0])]), *panels])
        )
    return np.vstack([np.hstack([label(title, 18) for title in ("photo", "truth", *titles)]), *strips])


def contact_sheet(pairs: Sequence[tuple[Pixels, Depth]], width: int = 240, across: int = 3) -> Pixels:
    """Photos, each beside its depth, on one colour scale."""
    height = max(round(width * pairs[0][0].shape[0] / pairs[0][0].shape[1]), 1)
    depths = [resize_truth(depth, (height, width)) for _, depth in pairs]
    limits = depth_range(np.vstack(depths))
    tiles = [
        np.hstack([resize_photo(photo, (height, width)), colorize(depth, limits)])
        for (photo, _), depth in zip(pairs, depths, strict=True)
    ]
    across = min(across, len(tiles))
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % across)
    return with_scale_bar(np.vstack([np.hstack(tiles[i : i + across]) for i in range(0, len(tiles), across)]), limits)


def curve(values: Mapping[int, float], title: str, last_step: int) -> Pixels:
    """Values against their step, on a logarithmic scale."""
    picture = Image.new("RGB", (640, 400), "white")
    draw, font, logs = ImageDraw.Draw(picture), ImageFont.load_default(13), np.log(np.maximum([*values.values()], 1e-9))
    low, high = logs.min() - 0.05, logs.max() + 0.05
    for share in np.linspace(0, 1, 5):
        x, y = 70 + 540 * share, 360 - 340 * share
        draw.line([(70, y), (610, y)], "lightgrey")
        draw.text((62, y), f"{np.exp(low + share * (high - low)):.3g}", "black", font, "rm")
        draw.text(
            (x, 368), f"{share * last_step:.4g}" if last_step < 4 else f"{share * last_step:.0f}", "black", font, "mt"
        )
    draw.text((340, 396), f"{title}, by step", "black", font, "mb")
    points = np.stack([70 + 540 * np.divide([*values], last_step), 360 - 340 * (logs - low) / (high - low)], axis=-1)
    draw.line(points.ravel().tolist(), "navy", 2)
    for point in points.tolist() if len(points) <= 60 else ():
        draw.circle(point, 3, "navy")
    return np.asarray(picture)


def save_picture(path: PathLike, pixels: Pixels) -> None:
    write_bytes(path, cv2.imencode(".png", pixels[..., ::-1])[1].tobytes())
