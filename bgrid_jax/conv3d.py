"""3D convolutions computed as 2D ones, which XLA runs several times faster."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops import Path, dense, plain
from depth_ops.batches import like

Grid = Float[Array, "b y x z c"]
Kernel = Float[Array, "k k k c o"]


def convolve(x: Grid, kernel: Kernel, *, path: Path = "auto") -> Float[Array, "b y x z o"]:
    """Convolution at stride 1, zero-padded to keep the size."""
    kernel = like(kernel, x)
    if path == "plain":
        return plain.convolve(x, kernel)
    if jnp.finfo(x.dtype).bits < 32:  # Too coarse for the CPU's form.
        return folded(x, kernel)
    return jax.lax.platform_dependent(x, kernel, cpu=dense.convolve, default=folded)


def convolve_up(x: Grid, kernel: Float[Array, "4 4 4 o c"], *, path: Path = "auto") -> Float[Array, "b 2y 2x 2z o"]:
    """Transposed convolution at stride 2, as PyTorch's with padding 1: input i and tap t meet at 2 i + t - 1."""
    kernel = kernel.astype(x.dtype)
    if path == "plain":
        numbers = "NHWDC", "HWDIO", "NHWDC"
        return jax.lax.conv_transpose(x, kernel, (2, 2, 2), "SAME", dimension_numbers=numbers, transpose_kernel=True)
    # Each of the eight output phases is an ordinary 3x3x3 convolution, whose gradient XLA computes far faster.
    batch, rows, columns, planes, channels = x.shape
    taps = jnp.pad(kernel, [(1, 1)] * 3 + [(0, 0)] * 2).reshape(3, 2, 3, 2, 3, 2, -1, channels)
    phases = jnp.flip(taps, (0, 2, 4)).transpose(0, 2, 4, 7, 1, 3, 5, 6).reshape(3, 3, 3, channels, -1)
    y = convolve(x, phases).reshape(batch, rows, columns, planes, 2, 2, -1).transpose(0, 1, 4, 2, 5, 3, 6)
    return y.reshape(batch, 2 * rows, 2 * columns, 2 * planes, -1)


def folded(x: Grid, kernel: Kernel) -> Float[Array, "b y x z o"]:
    """For accelerators: the range axis joins the channels, and the kernel becomes a banded 2D one.

    That is more arithmetic, but on matrices wide enough to fill the hardware.
    """
    y = plain.convolve(x.reshape(*x.shape[:3], -1), dense.banded(kernel, x.shape[3], reach=0)[:, :, 0])
    return y.reshape(*x.shape[:4], -1)
