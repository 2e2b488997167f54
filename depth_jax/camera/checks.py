"""The one check of a user's camera, whether it comes from a flag, EXIF, Python or a data set."""

import dataclasses
import math
import re
from typing import Any

import numpy as np

from depth_jax.camera.intrinsics import Camera, Size
from depth_jax.errors import UserError

Focal = float | str  # Pixels, or a 35 mm equivalent such as "26mm".
CameraLike = Any  # A `Camera`, a 3x3 matrix, or fx, fy, cx, cy and optionally a width and a height.

FILM_DIAGONAL = math.hypot(36, 24)  # Millimetres.
WIDEST_VIEW = 150  # Degrees.


def focal_camera(focal: Focal, size: Size) -> Camera:
    """The checked, centred camera of a photo of `size`."""
    return fit_camera(Camera.centred(focal_pixels(focal, size), size), size)


def focal_pixels(focal: Focal, size: Size) -> float:
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e[+-]?\d+)?)\.?\s*(mm|px)?\s*", str(focal).lower())
    if not match or not 0 < float(match[1]) < math.inf:
        raise UserError(f"The focal length is {focal}; expected pixels above 0, or a 35 mm equivalent such as 26mm.")
    return float(match[1]) * (math.hypot(*size) / FILM_DIAGONAL if match[2] == "mm" else 1)


def as_camera(given: CameraLike) -> Camera:
    if isinstance(given, Camera):
        return given
    try:
        numbers = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if numbers.shape == (3, 3) and numbers[2].tolist() == [0, 0, 1]:
        return Camera(*numbers[[0, 1, 0, 1], [0, 1, 2, 2]].tolist())
    if numbers.shape not in ((4,), (6,)) or not np.isfinite(numbers).all():
        raise UserError(
            f"The camera is {' '.join(str(given).split())}; expected a Camera, the numbers fx, fy, cx, cy, "
            "or the matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]."
        )
    fx, fy, cx, cy, *sides = numbers.tolist()
    return Camera(fx, fy, cx, cy, size=(round(sides[1]), round(sides[0])) if sides else None)


def fit_camera(given: CameraLike, size: Size) -> Camera:
    """The camera of a photo of `size`, rescaled if it was calibrated at another. One that cannot be is refused."""
    camera, (height, width) = as_camera(given), size
    if camera.size:
        if not are_proportional(camera.size, size):
            raise UserError(
                f"The camera is for photos {camera.size[1]} wide and {camera.size[0]} high, but this one is {width} "
                f"wide and {height} high. Give the upright photo's own intrinsics."
            )
        camera = camera if camera.size == size else camera.resized(camera.size, size)
    if camera.assumed:
        return dataclasses.replace(camera, size=size)
    if (view := math.degrees(2 * math.atan(max(width / camera.fx, height / camera.fy) / 2))) > WIDEST_VIEW:
        raise UserError(
            f"A focal length of {camera.focal:.4g} pixels makes this {width}x{height} photo a {view:.0f} degree view. "
            "Is it in millimetres, normalised, or for smaller photos? Give pixels, or a 35 mm equivalent as in 26mm."
        )
    if not (camera.size or (0.3 <= (camera.cx + 0.5) / width <= 0.7 and 0.3 <= (camera.cy + 0.5) / height <= 0.7)):
        raise UserError(
            f"The principal point ({camera.cx:g}, {camera.cy:g}) is far from the middle of this {width}x{height} "
            "photo. State the width and height that the camera was calibrated at; a real crop need only state its own."
        )
    return dataclasses.replace(camera, size=size)


def are_proportional(a: Size, b: Size) -> bool:
    """To within 1%, or the rounding of the shortest side."""
    return math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=max(0.01, 1 / min(*a, *b)))
