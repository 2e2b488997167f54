"""Depth maps as pictures for people: near is bright, far is dark, holes are grey."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from depth_jax.camera import SKY
from depth_jax.io.files import PathLike, write_bytes
from depth_jax.io.images import Depth, Pixels, resize_photo, resize_prediction, resize_truth
from depth_jax.io.opencv import cv2

Range = tuple[float, float]

_COLORS = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_MAGMA).reshape(256, 1, 3)[..., ::-1].copy()
_COLORS[0] = 96  # Holes.


def depth_range(depth: Depth) -> Range:
    """Metres that span all but the outliers and the sky."""
    step = max(min(depth.shape) // 128, 1)
    valid = (sample := depth[::step, ::step])[(sample > 0) & (sample != SKY)]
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


def depth_picture(depth: Depth, limits: Range) -> Pixels:
    return with_scale_bar(colorize(depth, limits), limits)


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
        panels = [depth_picture(depth, limits) for depth in maps]
        strips.append(
            np.hstack([np.vstack([resize_photo(photo, size), label(text, len(panels[0]) - size[0])]), *panels])
        )
    return np.vstack([np.hstack([label(title, 18) for title in ("photo", "truth", *titles)]), *strips])


def curves(series: Mapping[str, Mapping[int, float]]) -> Pixels:
    """A chart of each series against its step."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(Figure((6.4 * len(series), 4), dpi=100))
    for index, (title, values) in enumerate(series.items(), start=1):
        axes = canvas.figure.add_subplot(1, len(series), index, title=title, xlabel="step")
        axes.plot(*zip(*sorted(values.items()), strict=True), ".-", color="navy")
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def save_picture(path: PathLike, pixels: Pixels) -> None:
    write_bytes(path, cv2.imencode(".png", pixels[..., ::-1])[1].tobytes())
