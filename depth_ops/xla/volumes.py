"""3D convolutions, rewritten as ones that run several times faster."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depth_ops.batches import like
from depth_ops.xla import plain

Volume = Float[Array, "b y x z c"]

# For each of 27 neighbours and 8 output phases, which of a transposed convolution's 64 taps joins them, or 64 for none.
_PADDED = np.pad(np.arange(64, dtype=np.int32).reshape(4, 4, 4), 1, constant_values=64).reshape(3, 2, 3, 2, 3, 2)
_PHASE_TAPS = np.flip(_PADDED, (0, 2, 4)).transpose(0, 2, 4, 1, 3, 5).ravel()


def convolve_up(x: Volume, kernel: Float[Array, "4 4 4 o c"], convolve: Callable[[Array, Array], Array]) -> Array:
    """Equals `plain.convolve_up`. Each of the eight output phases is an ordinary 3x3x3 convolution."""
    batch, rows, columns, planes, channels = x.shape
    taps = jnp.take(like(kernel, x).reshape(64, -1), _PHASE_TAPS, axis=0, mode="fill", fill_value=0)
    # Without the barrier XLA works out each weight's place singly, which takes ten times as long.
    phases = jax.lax.optimization_barrier(taps).reshape(3, 3, 3, -1, channels).mT
    y = convolve(x, phases).reshape(batch, rows, columns, planes, 2, 2, -1).transpose(0, 1, 4, 2, 5, 3, 6)
    return y.reshape(batch, 2 * rows, 2 * columns, 2 * planes, -1)


def folded(x: Volume, kernel: Float[Array, "k k k c o"]) -> Float[Array, "b y x z o"]:
    """For accelerators: the range axis joins the channels, and the kernel becomes a banded 2D one.

    That is more arithmetic, but on matrices wide enough to fill the hardware.
    """
    (*taps, size, channels, _), planes = kernel.shape, np.arange(x.shape[3])
    # Output plane q reads input plane p through tap p - q + size // 2, if there is such a tap.
    band = (planes[:, None] - planes + size // 2)[..., None] == np.arange(size)
    wide = jnp.einsum("pqt,...tco->...pcqo", band.astype(kernel.dtype), kernel, precision="highest")
    y = plain.convolve(x.reshape(*x.shape[:3], -1), wide.reshape(*taps, len(planes) * channels, -1))
    return y.reshape(*x.shape[:4], -1)
