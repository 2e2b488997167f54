"""Comparing named arrays, in order, so that the first to differ can be named."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Arrays = Mapping[str, Any]

OUTPUT_TOLERANCE = 1e-4
GRADIENT_TOLERANCE = 1e-3
SMALLEST = 1e-6  # Below this root mean square, agreement proves nothing.


class Check(NamedTuple):
    """One quantity of one case: its worst relative error, and the first stage to exceed the tolerance."""

    quantity: str
    error: float
    tolerance: float
    fault: str | None = None


def relative_error(ours: Any, theirs: Any, floor: float = 0.0) -> float:
    """The root mean square of the difference over that of `theirs`, or over `floor` if that is larger."""
    if np.shape(ours) != np.shape(theirs):
        return np.inf
    difference = _rms(np.asarray(ours, np.float64) - np.asarray(theirs, np.float64))
    return float(np.nan_to_num(difference / max(_rms(theirs), floor, 1e-300), nan=np.inf, posinf=np.inf))


def compare(quantity: str, ours: Arrays, theirs: Arrays, tolerance: float, *, zeros: bool = False) -> Check:
    """Compares stage by stage, in the order of `theirs`.

    With `zeros`, some arrays may be zero in theory, as the gradient of a bias before a BatchNorm is. They are
    measured against a hundredth of the typical array instead of against their own rounding noise.
    """
    if not theirs or ours.keys() != theirs.keys():
        return Check(quantity, np.inf, tolerance, f"the stages differ: {sorted(ours.keys() ^ theirs.keys())[:3]}")
    sizes = {name: _rms(x) for name, x in theirs.items()}
    typical = float(np.median(list(sizes.values())))
    errors = {name: relative_error(ours[name], theirs[name], 0.01 * typical * zeros) for name in theirs}
    worst = max(errors.values())
    for name, error in errors.items():
        if (typical if zeros else sizes[name]) < SMALLEST:
            return Check(quantity, worst, tolerance, f"{name} is too small to compare")
        if not error < tolerance:
            return Check(quantity, worst, tolerance, f"first differs at {name} ({error:.1e})")
    return Check(quantity, worst, tolerance)


def _rms(x: Any) -> float:
    return float(np.sqrt(np.mean(np.square(x, dtype=np.float64))))
