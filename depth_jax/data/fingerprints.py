"""Recognising the photos that a model trained on, even renamed, resized or compressed again.

A fingerprint is 256 bits: the signs of a photo's coarsest cosine components. The photo cannot be rebuilt from it.
"""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import UInt8

from depth_jax.data.frames import digest
from depth_jax.io.images import Pixels
from depth_jax.io.opencv import cv2

Fingerprints = UInt8[np.ndarray, "n 32"]

MOST_DIFFERING_BITS = 16  # Smooth copies differ by a few. Unrelated photos differ by 80 or more.


def fingerprint(photo: Pixels) -> UInt8[np.ndarray, " 32"]:
    grey = cv2.resize(photo[..., 1].astype(np.float32), (64, 64), interpolation=cv2.INTER_AREA)
    return np.packbits(cv2.dct(grey)[1:17, 1:17] > 0)


def encode(fingerprints: Fingerprints) -> str:
    return base64.b64encode(np.unique(fingerprints, axis=0).tobytes()).decode()


def trained_on(about: Mapping[str, Any]) -> Fingerprints:
    """Those in a model file's description."""
    return np.frombuffer(base64.b64decode(about.get("trained_on", "")), np.uint8).reshape(-1, 32)


class SeenPhotos:
    """Whether a model trained on a photo: `photo in seen`."""

    def __init__(self, about: Mapping[str, Any]) -> None:
        self._known = trained_on(about).view(np.uint64)
        self._first = about.get("witness", [None])[-1]  # Older files hold only their first photo's digest.

    def __contains__(self, photo: Pixels) -> bool:
        distances = np.bitwise_count(self._known ^ fingerprint(photo).view(np.uint64)).sum(-1)
        return bool(
            (distances <= MOST_DIFFERING_BITS).any() or (self._first and digest(photo.tobytes()) == self._first)
        )
