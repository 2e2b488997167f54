"""3D convolutions computed as 2D ones, which XLA runs several times faster.

"plain" is XLA's own 3D convolution, and the oracle of "auto".
"""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Path = Literal["auto", "plain"]
Grid = Float[Array, "b y x z c"]

_NUMBERS = "NHWDC", "HWDIO", "NHWDC"
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # Winograd's form evaluates at these, which keeps float32's error near 1e-6.


def convolve(x: Grid, kernel: Float[Array, "k k k c o"], *, path: Path = "auto") -> Float[Array, "b y x z o"]:
    """Convolution at stride 1, zero-padded to keep the size."""
    kernel = kernel.astype(x.dtype)
    if path == "plain":
        return jax.lax.conv_general_dilated(x, kernel, (1, 1, 1), "SAME", dimension_numbers=_NUMBERS)
    if jnp.finfo(x.dtype).bits < 32:  # Too coarse for Winograd's form.
        return folded(x, kernel)
    return jax.lax.platform_dependent(x, kernel, cpu=winograd, default=folded)


def convolve_up(x: Grid, kernel: Float[Array, "4 4 4 o c"], *, path: Path = "auto") -> Float[Array, "b 2y 2x 2z o"]:
    """Transposed convolution at stride 2, as PyTorch's with padding 1: input i and tap t meet at 2 i + t - 1."""
    kernel = kernel.astype(x.dtype)
    if path == "plain":
        return jax.lax.conv_transpose(x, kernel, (2, 2, 2), "SAME", dimension_numbers=_NUMBERS, transpose_kernel=True)
    # Each of the eight output phases is an ordinary 3x3x3 convolution, whose gradient XLA computes far faster.
    batch, rows, columns, planes, channels = x.shape
    taps = jnp.pad(kernel, [(1, 1)] * 3 + [(0, 0)] * 2).reshape(3, 2, 3, 2, 3, 2, -1, channels)
    phases = jnp.flip(taps, (0, 2, 4)).transpose(0, 2, 4, 7, 1, 3, 5, 6).reshape(3, 3, 3, channels, -1)
    y = convolve(x, phases).reshape(batch, rows, columns, planes, 2, 2, -1).transpose(0, 1, 4, 2, 5, 3, 6)
    return y.reshape(batch, 2 * rows, 2 * columns, 2 * planes, -1)


def folded(x: Grid, kernel: Float[Array, "k k k c o"]) -> Float[Array, "b y x z o"]:
    """For accelerators: the range axis joins the channels, and the kernel becomes a banded 2D one.

    That is more arithmetic, but on matrices wide enough to fill the hardware.
    """
    size, (batch, rows, columns, planes, channels) = len(kernel), x.shape
    # Output plane q reads input plane p through tap p - q + size // 2, if there is such a tap.
    band = (np.arange(planes)[:, None] - np.arange(planes) + size // 2)[..., None] == np.arange(size)
    wide = jnp.einsum("pqt,ijtco->ijpcqo", band.astype(x.dtype), kernel, precision="highest")
    y = _convolve_2d(x.reshape(batch, rows, columns, -1), wide.reshape(size, size, planes * channels, -1))
    return y.reshape(batch, rows, columns, planes, -1)


@jax.jit  # Layers of one shape share a trace.
def winograd(x: Grid, kernel: Float[Array, "k k k c o"]) -> Float[Array, "b y x z o"]:
    """For CPUs: minimal filtering (Winograd, 1980) along the range axis.

    With five taps, four output planes then take eight 2D convolutions instead of twenty.
    """
    size, (batch, rows, columns, planes, channels) = len(kernel), x.shape
    group = math.gcd(planes, 4)
    count = group + size - 1

    def powers(width: int) -> np.ndarray:  # The last row evaluates at infinity.
        return np.vstack([np.vander(_POINTS[: count - 1], width, increasing=True), np.eye(width)[-1]])

    padded = jnp.pad(jnp.moveaxis(x, 3, 0), [(size // 2, size // 2)] + [(0, 0)] * 4)
    padded = jax.lax.optimization_barrier(padded)  # Or XLA pads again for every sum.
    windows = [padded[start : start + planes : group].reshape(-1, rows, columns, channels) for start in range(count)]
    inputs, kernels = _mix(np.linalg.inv(powers(count)).T, windows), _mix(powers(size), jnp.unstack(kernel, axis=2))
    outputs = _mix(powers(group).T, list(map(_convolve_2d, inputs, kernels)))
    y = jnp.stack([output.reshape(planes // group, batch, rows, columns, -1) for output in outputs], axis=1)
    return jnp.moveaxis(y.reshape(planes, batch, rows, columns, -1), 0, 3)


def _mix(matrix: np.ndarray, arrays: Sequence[Array]) -> list[Array]:
    """`matrix @ arrays` as sums, which XLA fuses with their neighbours."""
    rows = ([float(w) * x for w, x in zip(row, arrays, strict=True) if abs(w) > 1e-9] for row in matrix)
    return [functools.reduce(jnp.add, terms) for terms in rows]


def _convolve_2d(x: Array, kernel: Array) -> Array:
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
