"""Training on the Triton kernels. A layer's output travels unnormalised, and the next one normalises it as it loads.

Whatever the Triton kernels do not cover is computed as on the "auto" path.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops import normalization
from depth_ops.batches import like
from depth_ops.gpu import depthwise, pointwise
from depth_ops.layers import Activation, Layer
from depth_ops.normalization import Moments
from depth_ops.xla import chains

_CAPS: dict[Any, float] = {None: 0.0, jax.nn.relu6: 6.0, jax.nn.relu: 1e30}


class Deferred(NamedTuple):
    """Stands for activation(x * scale + shift)."""

    x: Float[Array, "b h w c"]
    scale: Array
    shift: Array
    activation: Activation | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape

    def computed(self) -> Array:
        z = (self.x * self.scale + self.shift).astype(self.x.dtype)
        return self.activation(z) if self.activation else z


def chain(x: Any, layers: Sequence[Layer], residual: Array | None) -> tuple[Array, list[Moments | None]]:
    statistics: list[Moments | None] = []
    for layer in layers:
        y, stats = _convolve(x, layer.kernel, layer.stride)
        if layer.scale is None:  # A frozen layer among learning ones.
            x = Deferred(y, jnp.ones_like(layer.bias), layer.bias, layer.activation)
        else:
            x = Deferred(y, *normalization.as_affine(stats, layer.scale, layer.bias), layer.activation)
        statistics.append(None if layer.scale is None else stats)
    return x.computed() if residual is None else x.activation(
        x._replace(activation=None).computed() + residual
    ), statistics


def _convolve(source: Array | Deferred, kernel: Float[Array, "k k i o"], stride: int) -> tuple[Array, Moments]:
    """The convolution, and its batch statistics, which cost nothing if they go unused."""
    (_, height, width, channels), (size, _, inputs, outputs) = source.shape, kernel.shape
    given = source if isinstance(source, Deferred) else Deferred(source, jnp.ones(channels), jnp.zeros(channels), None)
    cap, is_pointwise = _CAPS.get(given.activation), size == stride == 1 and inputs == channels
    if cap is not None and inputs != channels and not (height % stride or width % stride):
        y, sums = depthwise.convolve(*given[:3], kernel, stride, cap)
        return y, normalization.from_means(*(sums / (y.size // outputs)))
    if cap and is_pointwise and outputs <= pointwise.WIDEST:
        y = pointwise.project(given.x.reshape(-1, inputs), given.scale, given.shift, kernel[0, 0], cap)
        y = y.reshape(-1, height, width, outputs)
        return y, normalization.moments(y)
    x = source.computed() if isinstance(source, Deferred) else source
    y = chains.convolve(x, like(kernel, x), stride)
    if normalization.is_expansion(x.shape, kernel, stride):
        return y, normalization.expansion_moments(x, kernel[0, 0])[1]
    return y, normalization.moments(y)
