"""Depth scores, one per image. Depths are in metres."""

import functools
from typing import Any

import chex
import numpy as np
from jaxtyping import Array, Bool, Float

from depth_jax.io.opencv import cv2

Maps = Float[Array | np.ndarray, "*b h w"]

STANDARD = ("d1", "d2", "d3", "abs_rel", "sq_rel", "rmse", "rmse_log", "log10", "silog", "mae")
UNITS = {"sq_rel": "m", "rmse": "m", "mae": "m", "imae": "1/km", "irmse": "1/km"}


def depth_metrics(prediction: Maps, truth: Maps, *, valid: Bool[Array | np.ndarray, "*b h w"]) -> dict[str, Any]:
    """The scores of Eigen et al. (2014) over each image's valid pixels, in JAX or NumPy as the arrays are.

    An image with no valid pixel scores NaN, since 0 would look perfect. `bias` is the mean error in log depth,
    and `imae` and `irmse` are errors in inverse depth, per kilometre.
    """
    chex.assert_equal_shape([prediction, truth, valid])
    xp: Any = prediction.__array_namespace__()
    p, g = xp.where(valid, prediction, 1.0), xp.where(valid, truth, 1.0)
    mean = functools.partial(xp.mean, axis=(-2, -1), where=valid)
    ratio, e, inverse = xp.maximum(p / g, g / p), xp.log(p / g), 1000 * (1 / p - 1 / g)
    return {
        **{f"d{power}": mean(ratio < 1.25**power) for power in (1, 2, 3)},
        "abs_rel": mean(xp.abs(p - g) / g),
        "sq_rel": mean(xp.square(p - g) / g),
        "rmse": xp.sqrt(mean(xp.square(p - g))),
        "rmse_log": xp.sqrt(mean(xp.square(e))),
        "log10": mean(xp.abs(e)) / np.log(10),
        "silog": 100 * xp.sqrt(mean(xp.square(e - mean(e, keepdims=True)))),
        "mae": mean(xp.abs(p - g)),
        "bias": mean(e),
        "imae": mean(xp.abs(inverse)),
        "irmse": xp.sqrt(mean(xp.square(inverse))),
    }


def pool(scores: dict[str, np.ndarray], pixels: np.ndarray) -> dict[str, float]:
    """From each image's scores and count of valid pixels, the scores of all those pixels taken together."""
    mean = functools.partial(np.average, weights=pixels)
    pooled = {name: np.sqrt(mean(x**2)) if "rmse" in name else mean(x) for name, x in scores.items()}
    return pooled | {"silog": 100 * np.sqrt(max(pooled["rmse_log"] ** 2 - pooled["bias"] ** 2, 0))}


def structure_metrics(prediction: Float[np.ndarray, "h w"], truth: Float[np.ndarray, "h w"]) -> dict[str, float]:
    """The bilateral-grid paper's scores (its equations 6 to 8), after scaling each dense map to [0, 1]."""
    p, g = ((x - x.min()) / (np.ptp(x) or 1) for x in (prediction, truth))
    return {
        "mssim": mssim(p, g),
        "derm": derm(p, g),
        "scaled_rmse": np.sqrt(np.mean(np.square(p - g))),
        "scaled_log10": np.mean(np.abs(np.log10(np.maximum(p, 1 / 255) / np.maximum(g, 1 / 255)))),
    }


def mssim(x: Float[np.ndarray, "h w"], y: Float[np.ndarray, "h w"]) -> float:
    """Mean structural similarity of two maps in [0, 1], over the 11x11 Gaussian windows that lie wholly inside."""
    mean_x, mean_y, squares, product = (
        cv2.GaussianBlur(z, (11, 11), 1.5)[5:-5, 5:-5] for z in (x, y, x * x + y * y, x * y)
    )
    return float(np.mean(similarity(mean_x, mean_y, squares, product, 1.0)))


def similarity(mean_x: Any, mean_y: Any, squares: Any, product: Any, data_range: float) -> Any:
    """SSIM (Wang et al., 2004) from the local means of x, y, x**2 + y**2 and x * y."""
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    joint, apart = mean_x * mean_y, mean_x**2 + mean_y**2
    return (2 * joint + c1) * (2 * (product - joint) + c2) / ((apart + c1) * (squares - apart + c2))


def derm(x: Float[np.ndarray, "h w"], y: Float[np.ndarray, "h w"], threshold: float = 0.5) -> float:
    """The F1 score between two maps' Sobel edges, matched pixel for pixel. NaN if neither has an edge."""
    sobel = functools.partial(cv2.Sobel, ddepth=cv2.CV_64F, borderType=cv2.BORDER_REPLICATE)
    a, b = (np.hypot(sobel(z, dx=1, dy=0), sobel(z, dx=0, dy=1)) > threshold for z in (x, y))
    return 2 * np.sum(a & b) / (a.sum() + b.sum()) if a.any() or b.any() else np.nan
