"""3D convolutions, rewritten as ones that run several times faster."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops.batches import like
from depth_ops.xla import dense, plain

Volume = Float[Array, "b y x z c"]


def convolve_up(x: Volume, kernel: Float[Array, "4 4 4 o c"], convolve: Callable[[Array, Array], Array]) -> Array:
    """Equals `plain.convolve_up`. Each of the eight output phases is an ordinary 3x3x3 convolution."""
    batch, rows, columns, planes, channels = x.shape
    taps = jnp.pad(like(kernel, x), [(1, 1)] * 3 + [(0, 0)] * 2).reshape(3, 2, 3, 2, 3, 2, -1, channels)
    phases = jnp.flip(taps, (0, 2, 4)).transpose(0, 2, 4, 7, 1, 3, 5, 6).reshape(3, 3, 3, channels, -1)
    y = convolve(x, phases).reshape(batch, rows, columns, planes, 2, 2, -1).transpose(0, 1, 4, 2, 5, 3, 6)
    return y.reshape(batch, 2 * rows, 2 * columns, 2 * planes, -1)


def folded(x: Volume, kernel: Float[Array, "k k k c o"]) -> Float[Array, "b y x z o"]:
    """For accelerators: the range axis joins the channels, and the kernel becomes a banded 2D one.

    That is more arithmetic, but on matrices wide enough to fill the hardware.
    """
    y = plain.convolve(x.reshape(*x.shape[:3], -1), dense.banded(kernel, x.shape[3], reach=0)[:, :, 0])
    return y.reshape(*x.shape[:4], -1)
