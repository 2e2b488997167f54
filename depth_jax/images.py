"""Photos in, as upright 8-bit RGB, and the resizing of photos and depth maps."""

import contextlib
import math
import os
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from PIL import ExifTags, Image, ImageOps

from depth_jax.camera import Size
from depth_jax.errors import UserError

Pixels = UInt8[np.ndarray, "h w 3"]
Depth = Float[np.ndarray, "h w"]
PhotoLike = str | os.PathLike[str] | Image.Image | np.ndarray

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
FILM_DIAGONAL = math.hypot(36, 24)  # Millimetres.


class Photo(NamedTuple):
    pixels: Pixels
    focal: float | None = None  # In pixels, if EXIF gives it.


@contextlib.contextmanager
def open_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """`Image.open`, naming the file if it, or decoding it inside the block, fails."""
    try:
        with Image.open(path) as image:
            yield image
    except FileNotFoundError:
        raise UserError(f"{path} does not exist.") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} is not a readable image: {error}") from error


def read_photo(source: PhotoLike) -> Photo:
    if isinstance(source, str | os.PathLike):
        with open_image(source) as image:
            return _from_pillow(image)
    if isinstance(source, Image.Image):
        return _from_pillow(source)
    return Photo(_from_array(np.asarray(source)))


def upright_size(image: Image.Image) -> Size:
    sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.width, image.height) if sideways else (image.height, image.width)


def _from_pillow(image: Image.Image) -> Photo:
    film_focal = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
    focal = float(film_focal) * math.hypot(*image.size) / FILM_DIAGONAL if film_focal else None
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow's conversion would clip 16-bit grey at 255.
        return Photo(_from_array(np.asarray(image) / 65535), focal)
    if image.mode not in ("F", "RGB"):
        image = image.convert("RGBA")
    return Photo(_from_array(np.asarray(image)), focal)


def _from_array(array: np.ndarray) -> Pixels:
    if array.ndim == 2:
        array = np.stack([array] * 3, axis=-1)
    if array.ndim != 3 or array.shape[-1] not in (3, 4) or not array.size:
        raise UserError(f"The image has shape {array.shape}; expected (height, width, 3), channels last.")
    array = array[..., :3]
    if array.dtype == np.uint8:
        return array
    if np.issubdtype(array.dtype, np.floating) and array.min() >= 0 and array.max() <= 1:
        return np.rint(array * 255).astype(np.uint8)
    raise UserError(
        f"The image is {array.dtype} from {array.min():g} to {array.max():g}; pass uint8, or floats from 0 to 1."
    )


def resize_photo(pixels: Pixels, size: Size) -> Pixels:
    """Antialiased bilinear resizing, which `jax.image.resize` matches to within rounding."""
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR))


def resize_prediction(depth: Depth, size: Size) -> Depth:
    """Bilinear resizing with half-pixel centres."""
    return cv2.resize(depth, size[::-1], interpolation=cv2.INTER_LINEAR)


def resize_truth(depth: Depth, size: Size) -> Depth:
    """Nearest-neighbour resizing, since interpolation would blend holes and far surfaces into valid pixels."""
    return np.asarray(Image.fromarray(depth).resize(size[::-1], Image.Resampling.NEAREST))
