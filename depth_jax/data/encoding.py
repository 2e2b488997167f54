"""A frame as the fields of a record. Worker processes run this, so it imports neither JAX nor TFDS."""

import hashlib
import io
from typing import Any

import numpy as np
from PIL import Image

from depth_jax.camera import Size
from depth_jax.data.fingerprints import fingerprint
from depth_jax.data.frames import Frame
from depth_jax.io.images import resize_photo, resize_truth
from depth_jax.io.maps import resize_maps

Record = dict[str, Any]

DEPTH_LEVELS = 65535


def lossless(frame: Frame, max_depth: float | None) -> Record:
    example, camera = frame.decode(max_depth), frame.camera
    return {
        "name": frame.name,
        "image": _encoded(example.image, format="png", compress_level=1),
        "depth": example.depth,
        "intrinsics": np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32),
    }


def compact(frame: Frame, max_depth: float | None, size: Size, aliased: bool) -> Record:
    """An `aliased` photo keeps single pixels, so that a view of it can be as sharp as one of the whole frame."""
    example, camera = frame.decode(max_depth), frame.camera.resized(frame.size, size)
    pixels = (resize_truth if aliased else resize_photo)(example.image, size)
    unit = np.float32(max(example.depth.max(), 1e-3) / DEPTH_LEVELS)
    return {
        "image": _encoded(pixels, format="jpeg", quality=95, subsampling=0),
        "depth": np.rint(resize_truth(example.depth, size) / unit).astype(np.uint16),
        "depth_unit": unit,
        "focal": np.array([camera.fy, camera.fx], np.float32),
        **resize_maps(example.maps or {}, size),
    }


def identity(frame: Frame) -> bytes:
    """32 bytes of its photo's fingerprint, and 32 of a digest that any change to the photo or the depth alters."""
    photo, depth = frame.load()
    return fingerprint(photo).tobytes() + hashlib.sha256(photo.tobytes() + depth.tobytes()).digest()


def _encoded(pixels: np.ndarray, **options: Any) -> io.BytesIO:
    """Given an array, TFDS would import TensorFlow to encode it."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, **options)
    return io.BytesIO(buffer.getvalue())
