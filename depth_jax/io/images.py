"""Photos in, as upright 8-bit RGB, and the resizing of photos and depth maps."""

import contextlib
import importlib.util
import os
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import ExifTags, Image, ImageOps

from depth_jax.camera import Size
from depth_jax.errors import UserError
from depth_jax.io.exif import exif_focal
from depth_jax.io.opencv import cv2

Pixels = UInt8[np.ndarray, "h w 3"]
Depth = Float[np.ndarray, "h w"]
PhotoLike = str | os.PathLike[str] | Image.Image | np.ndarray

HEIC = (".heic", ".heif")
SUFFIXES = *HEIC, *".avif .bmp .gif .jfif .jpe .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
MOST_PIXELS = 256_000_000
LONGEST_SIDE = 65_535


class Photo(NamedTuple):
    pixels: Pixels
    focal: float | None = None  # In pixels, if EXIF gives it.


@contextlib.contextmanager
def open_image(path: str | os.PathLike[str], content: Any = None) -> Iterator[Image.Image]:
    """`Image.open`, naming the file if it, or decoding it inside the block, fails. `content` is the open file."""
    opener = Image.open
    if os.fspath(path).lower().endswith(HEIC):
        if not importlib.util.find_spec("pillow_heif"):
            raise UserError(f"{path} is HEIC, which needs an extra. In a clone, run: pip install '.[heic]'")
        opener = importlib.import_module("pillow_heif").HeifImageFile
    try:
        with opener(content or path) as image:
            check_size((image.height, image.width))
            yield image
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except FileNotFoundError:
        raise UserError(f"{path} does not exist.") from None
    except Image.DecompressionBombError:
        raise UserError(f"{path} has more pixels than Pillow allows. Raise PIL.Image.MAX_IMAGE_PIXELS.") from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise UserError(f"{path} is not a readable image: {str(error).strip()}") from error


def read_photo(source: PhotoLike) -> Photo:
    if isinstance(source, str | os.PathLike):
        with open_image(source) as image:
            return _from_pillow(image)
    if isinstance(source, Image.Image):
        return _from_pillow(source)
    return Photo(_from_array(np.asarray(source)))


def check_size(size: tuple[int, ...]) -> None:
    """Of a photo, a frame or a map."""
    if size[0] * size[1] > MOST_PIXELS or max(size) > LONGEST_SIDE:
        raise UserError(
            f"The image is {size[1]}x{size[0]}, and the limits are {MOST_PIXELS // 10**6} megapixels and "
            f"{LONGEST_SIDE:,} pixels a side. Shrink it."
        )


def orientation(image: Image.Image) -> int:
    """EXIF's code: 1 is upright, up to 4 keeps the sides, and up to 8 swaps them."""
    code: Any = image.getexif().get(ExifTags.Base.Orientation)
    return code if code in range(1, 9) else 1


def upright_size(image: Image.Image) -> Size:
    is_sideways = orientation(image) > 4 and image.format != "TIFF"  # Pillow turns a TIFF's size as it opens it.
    return (image.width, image.height) if is_sideways else (image.height, image.width)


def upright(image: Image.Image) -> Image.Image:
    return image if orientation(image) == 1 else ImageOps.exif_transpose(image)  # Otherwise it would only be copied.


def _from_pillow(image: Image.Image) -> Photo:
    focal, image = exif_focal(image), upright(image)
    if image.mode.startswith("I"):  # Pillow's conversion would clip 16-bit grey at 255.
        return Photo(_from_array((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)), focal)
    if image.mode not in ("F", "RGB"):
        image = image.convert("RGBA")
    return Photo(_from_array(np.asarray(image)), focal)


def _from_array(array: np.ndarray) -> Pixels:
    if array.ndim == 2:
        array = np.stack([array] * 3, axis=-1)
    if array.ndim != 3 or array.shape[-1] not in (3, 4) or not array.size:
        raise UserError(f"The image has shape {array.shape}; expected (height, width, 3), channels last.")
    check_size(array.shape[:2])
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


def resize_truth(depth: np.ndarray, size: Size) -> np.ndarray:
    """Nearest-neighbour resizing, since interpolation would blend holes and far surfaces into valid pixels."""
    return np.asarray(Image.fromarray(depth).resize(size[::-1], Image.Resampling.NEAREST))
