"""Activations, on tiles."""

import math
from typing import Any

import jax
import numpy as np

from depth_ops import layers
from depth_ops.cpu.target import leaf
from depth_ops.cpu.tiles import at_least, at_most, fma, low_bits_as_exponent

IDENTITY, RELU, RELU6, GELU = range(4)
CODES: dict[layers.Activation, int] = {
    layers.identity: IDENTITY,
    jax.nn.relu: RELU,
    jax.nn.relu6: RELU6,
    layers.gelu: GELU,
}

ROUNDER = 1.5 * 2**23 + 127  # Adding it leaves the nearest integer in a float's low bits, biased as an exponent is.
LOG2_E = math.log2(math.e)
POWER = tuple(np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial).coef)


def _log2_tail(x: np.ndarray) -> np.ndarray:
    return np.log2([math.erfc(t / math.sqrt(2)) / 2 for t in x])


TAIL_END = 6.0
_POINTS = np.linspace(0, TAIL_END, 200)
TAIL = tuple(np.polynomial.polynomial.polyfit(_POINTS, _log2_tail(_POINTS), 6, w=np.exp2(_log2_tail(_POINTS) / 2)))


@leaf
def clamp(x: Any, activation: int) -> Any:
    """Applies a ReLU or a ReLU6, and leaves any other activation to the caller."""
    if activation == RELU6:
        return at_most(at_least(x, 0.0), 6.0)
    return at_least(x, 0.0) if activation == RELU else x


@leaf
def exp2(x: Any) -> Any:
    """2**x, to 2e-7 of itself, for x up to 127. Below -127 it is 0."""
    x = at_least(x, -127.0)
    whole = x + ROUNDER
    return _polynomial(x - (whole - ROUNDER), POWER) * low_bits_as_exponent(whole)


@leaf
def gelu(x: Any) -> Any:
    """The exact form, to 1e-6: a ReLU, less |x| times the normal distribution's tail beyond |x|."""
    size = at_most(at_least(x, 0.0 - x), TAIL_END)
    return at_least(x, 0.0) - size * exp2(_polynomial(size, TAIL))


@leaf
def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = fma(total, x, coefficient)
    return total
