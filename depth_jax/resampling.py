"""Pillow's antialiased bilinear resize in integer arithmetic, so that an export sees the very pixels `Predictor` does.

It needs only indexing and arithmetic, and so runs on NumPy, JAX and PyTorch arrays alike.
"""

from typing import Any

import numpy as np

from depth_jax.camera import Size
from depth_ops.resizing import triangle_taps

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
    sources, weights = triangle_taps(old, new)
    return [(i, w) for i, w in zip(sources, (weights * ONE + 0.5).astype(np.int32), strict=True) if w.any()]
