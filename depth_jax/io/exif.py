"""A photo's focal length from its EXIF, where that can be trusted. Editors keep tags that their edits made false."""

import math
import numbers
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base

from depth_jax.camera import focal_camera
from depth_jax.camera.checks import are_proportional
from depth_jax.errors import UserError

# The long side in millimetres, and the proportions, of the sensors that cameras are made with.
SENSORS = (
    *((side, 3 / 2) for side in (36.0, 28.3, 23.6, 22.4, 13.2)),
    *((side, 4 / 3) for side in (43.8, 17.3, 7.5, 6.17)),
)


def exif_focal(image: Image.Image) -> float | None:
    """In pixels: from the 35 mm equivalent, or else from the lens and the sensor, as system cameras record them."""
    tags = image.getexif().get_ifd(IFD.Exif)
    short, long = sorted(round(_number(tags, tag)) for tag in (Base.ExifImageWidth, Base.ExifImageHeight))
    size = min(image.size), max(image.size)
    if short and not are_proportional((short, long), size):  # It has been cropped.
        return None
    film = _number(tags, Base.FocalLengthIn35mmFilm)
    try:
        return focal_camera(f"{film}mm" if film else _from_sensor(tags, short, long) * size[1], size).fx
    except UserError:
        return None


def _from_sensor(tags: Any, short: int, long: int) -> float:
    """In long sides of the frame, or 0. An editor that shrinks the recorded size leaves a sensor that nobody makes."""
    unit = {3: 10.0, 4: 1.0, 5: 1e-3}.get(int(_number(tags, Base.FocalPlaneResolutionUnit)), 25.4)
    sensor = long * unit / (_number(tags, Base.FocalPlaneXResolution) or math.inf)
    is_made = any(abs(sensor / side - 1) < 0.03 and long >= 0.97 * aspect * short for side, aspect in SENSORS)
    return _number(tags, Base.FocalLength) / sensor if is_made and long >= 2000 else 0.0


def _number(tags: Any, tag: int) -> float:
    return float(value) if isinstance(value := tags.get(tag), numbers.Real) and 0 < float(value) < math.inf else 0.0
