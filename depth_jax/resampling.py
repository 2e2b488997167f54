"""Pillow's antialiased bilinear resize in integer arithmetic, so that an export sees the very pixels `Predictor` does.

It needs only indexing and arithmetic, and so runs on NumPy, JAX and PyTorch arrays alike.
"""

import math
from typing import Any

import numpy as np

from depth_jax.camera import Size

ONE = 1 << 22  # Pillow's fixed point.


def resample(images: Any, size: Size, constant: Any = np.asarray) -> Any:
    """Resizes (batch, height, width, 3) 8-bit levels, held as int32. `constant` makes an array of their kind."""
    if images.shape[2] != size[1]:
        taps = _taps(images.shape[2], size[1])
        images = (sum(images[:, :, constant(i)] * constant(w[:, None]) for i, w in taps) + ONE // 2) // ONE
    if images.shape[1] != size[0]:
        taps = _taps(images.shape[1], size[0])
        images = (sum(images[:, constant(i)] * constant(w[:, None, None]) for i, w in taps) + ONE // 2) // ONE
    return images


def _taps(old: int, new: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each tap of a triangle filter, every output pixel's source and weight."""
    scale = old / new
    reach, centres = max(scale, 1.0), (np.arange(new) + 0.5) * scale
    sources = np.maximum((centres - reach + 0.5).astype(int), 0) + np.arange(2 * math.ceil(reach) + 1)[:, None]
    weights = np.maximum(1 - np.abs(sources + 0.5 - centres) / reach, 0) * (sources < old)
    weights = (weights / weights.sum(0) * ONE + 0.5).astype(np.int32)
    return [(np.minimum(i, old - 1), w) for i, w in zip(sources, weights, strict=True) if w.any()]
