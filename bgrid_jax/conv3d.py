"""3D convolutions computed as 2D ones, by folding the grid's range axis into its channels.

A folded kernel is banded: it holds the same taps, and zeros between them. That is more arithmetic, but on matrices
wide enough to fill the hardware. "plain" is XLA's own 3D convolution, and the oracle of "auto".
"""

import functools
import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Path = Literal["auto", "plain"]
Grid = Float[Array, "b y x z c"]

CPU_WIDTH = 16  # Folding more output channels than this together costs a CPU more than it gains.


def convolve(x: Grid, kernel: Float[Array, "k k k c o"], *, path: Path = "auto") -> Float[Array, "b y x z o"]:
    """Convolution at stride 1, zero-padded to keep the size."""
    kernel = kernel.astype(x.dtype)
    if path == "plain":
        return jax.lax.conv_general_dilated(x, kernel, (1, 1, 1), "SAME", dimension_numbers=("NHWDC", "HWDIO", "NHWDC"))
    planes = math.gcd(x.shape[3], max(CPU_WIDTH // kernel.shape[-1], 1))
    return jax.lax.platform_dependent(x, kernel, cpu=functools.partial(in_slabs, planes=planes), default=folded)


def convolve_up(x: Grid, kernel: Float[Array, "4 4 4 o c"], *, path: Path = "auto") -> Float[Array, "b 2y 2x 2z o"]:
    """Transposed convolution at stride 2, as PyTorch's with padding 1: input i and tap t meet at 2 i + t - 1."""
    kernel = kernel.astype(x.dtype)
    if path == "plain":
        numbers = "NHWDC", "HWDIO", "NHWDC"
        return jax.lax.conv_transpose(x, kernel, (2, 2, 2), "SAME", dimension_numbers=numbers, transpose_kernel=True)
    # Each of the eight output phases is an ordinary 3x3x3 convolution, whose gradient XLA computes far faster.
    taps = _one_hot(np.arange(2) + 3 - 2 * np.arange(3)[:, None], 4, x.dtype)
    phases = jnp.einsum("aiu,bjv,ckw,uvwon->abcnijko", taps, taps, taps, kernel, precision="highest")
    batch, rows, columns, planes, channels = x.shape
    y = convolve(x, phases.reshape(3, 3, 3, channels, -1))
    y = y.reshape(batch, rows, columns, planes, 2, 2, -1).transpose(0, 1, 4, 2, 5, 3, 6)
    return y.reshape(batch, 2 * rows, 2 * columns, 2 * planes, -1)


def folded(x: Grid, kernel: Float[Array, "k k k c o"]) -> Float[Array, "b y x z o"]:
    """The whole range axis at once: the form for accelerators."""
    return _banded(x, kernel, x.shape[3], len(kernel) // 2)


def in_slabs(x: Grid, kernel: Float[Array, "k k k c o"], planes: int) -> Float[Array, "b y x z o"]:
    """`planes` of the range axis at a time, each slab with its margins as an image of its own: the form for CPUs."""
    batch, rows, columns, depth, _ = x.shape
    margin = len(kernel) // 2
    if depth <= planes + 2 * margin:
        return folded(x, kernel)
    padded = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (margin, margin), (0, 0)))
    slabs = jnp.concatenate([padded[:, :, :, z : z + planes + 2 * margin] for z in range(0, depth, planes)])
    y = _banded(slabs, kernel, planes, 0).reshape(-1, batch, rows, columns, planes, kernel.shape[-1])
    return jnp.moveaxis(y, 0, 3).reshape(batch, rows, columns, depth, -1)


def _banded(x: Grid, kernel: Array, planes: int, shift: int) -> Array:
    """`planes` output planes, of which plane q reads input plane p through tap p - q + `shift`."""
    size, (batch, rows, columns, depth, channels) = len(kernel), x.shape
    band = _one_hot(np.arange(depth)[:, None] - np.arange(planes) + shift, size, x.dtype)
    wide = jnp.einsum("pqt,ijtco->ijpcqo", band, kernel, precision="highest").reshape(size, size, depth * channels, -1)
    y = jax.lax.conv_general_dilated(
        x.reshape(batch, rows, columns, -1), wide, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return y.reshape(batch, rows, columns, planes, -1)


def _one_hot(index: np.ndarray, count: int, dtype: jax.typing.DTypeLike) -> Array:
    """All zeros for an index that is out of range."""
    return jnp.asarray(index[..., None] == np.arange(count), dtype)
