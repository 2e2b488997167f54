"""Channel-to-space unrolling (CSR), the paper's equations 1 to 4."""

from typing import Literal

import chex
import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cgn_jax.blocks import Map, Upsampler
from depth_ops import Kernels, exp_of_sum

Stretch = Literal["nearest", "linear"]


def csr(
    xh: Float[Array, "*b h w k*c"],
    xv: Float[Array, "*b h w k*c"],
    factor: int = 8,
    *,
    stretch: Stretch = "nearest",
    kernels: Kernels = "auto",
) -> Float[Array, "*b k*h k*w c"]:
    """Enlarges by k = `factor`: `xh` spreads its channels along columns and `xv` along rows.

    With the nearest stretch, out[k*r + a, k*c + b, i] = exp(min(xh[r, c, k*i + b] + xv[r, c, k*i + a], 1)).
    The linear stretch moves `xh` towards the next row's as a grows, and `xv` towards the next column's as b does.
    """
    chex.assert_equal_shape([xh, xv])
    *batch, height, width, channels = xh.shape
    if channels % factor:
        raise ValueError(f"csr got {channels} channels; expected a multiple of factor={factor}.")
    if stretch not in ("nearest", "linear"):
        raise ValueError(f"csr got stretch={stretch!r}; expected 'nearest' or 'linear'.")
    xh = jnp.swapaxes(xh.reshape(*batch, height, width, -1, factor), -1, -2)  # Axes (r, c, b, i).
    xv = jnp.moveaxis(xv.reshape(*batch, height, width, -1, factor), -1, -3)  # Axes (r, a, c, i).
    if stretch == "nearest":
        y = exp_of_sum(xh, xv, cap=1, kernels=kernels)
    else:
        xh, xv, ramp = xh[..., None, :, :, :], xv[..., None, :], jnp.arange(factor, dtype=xh.dtype) / factor
        xh += ramp[:, None, None, None] * (_following(xh, axis=-5) - xh)
        xv += ramp[:, None] * (_following(xv, axis=-3) - xv)
        y = jnp.exp(jnp.minimum(xh + xv, 1))
    return y.reshape(*batch, height * factor, width * factor, -1)


def _following(x: Array, axis: int) -> Array:
    """Each entry's successor along `axis`; the last repeats."""
    return jnp.take(x, jnp.arange(1, x.shape[axis] + 1), axis=axis, mode="clip")


class CSR(Upsampler):
    """Two branches of `hidden` channels, unrolled into a map `factor` times larger with `features` channels."""

    features: int = 16
    hidden: int = 256
    factor: int = 8
    stretch: Stretch = "nearest"

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        xh = self.make_branch(self.hidden, self.factor * self.features, "horizontal")(x, train=train)
        xv = self.make_branch(self.hidden, self.factor * self.features, "vertical")(x, train=train)
        return csr(xh, xv, self.factor, stretch=self.stretch, kernels=self.kernels)
