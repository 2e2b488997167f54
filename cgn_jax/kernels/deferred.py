"""The "fused" path. A layer's output travels unnormalised, and the next layer's kernel normalises it as it loads.

Whatever the Triton kernels do not cover is computed as on the "auto" path.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

import depth_ops
from cgn_jax import kernels
from cgn_jax.kernels import Moments

_CAPS: dict[Any, float] = {None: 0.0, jax.nn.relu6: 6.0, jax.nn.relu: 1e30}


class Deferred(NamedTuple):
    """Stands for activation(x * scale + shift)."""

    x: Float[Array, "b h w c"]
    scale: Array
    shift: Array
    activation: Callable[[Array], Array] | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape

    def computed(self) -> Array:
        z = (self.x * self.scale + self.shift).astype(self.x.dtype)
        return self.activation(z) if self.activation else z


def convolve(source: Array | Deferred, kernel: Float[Array, "k k i o"], stride: int) -> tuple[Array, Moments]:
    """The convolution, and its batch statistics, which cost nothing if they go unused."""
    from cgn_jax.kernels.fused import depthwise, pointwise

    (_, height, width, channels), (size, _, inputs, outputs) = source.shape, kernel.shape
    given = source if isinstance(source, Deferred) else Deferred(source, jnp.ones(channels), jnp.zeros(channels), None)
    cap, is_pointwise = _CAPS.get(given.activation), size == stride == 1 and inputs == channels
    if cap is not None and inputs != channels and not (height % stride or width % stride):
        y, sums = depthwise.convolve(*given[:3], kernel, stride, cap)
        return y, kernels.from_means(*(sums / (y.size // outputs)))
    if cap and is_pointwise and outputs <= pointwise.WIDEST:
        y = pointwise.project(given.x.reshape(-1, inputs), given.scale, given.shift, kernel[0, 0], cap)
        y = y.reshape(-1, height, width, outputs)
        return y, kernels.moments(y)
    x = source.computed() if isinstance(source, Deferred) else source
    y = depth_ops.convolve(x, kernel, stride=stride)
    if kernels.is_expansion(x.shape, kernel, stride):
        return y, kernels.expansion_moments(x, kernel[0, 0])[1]
    return y, kernels.moments(y)


def inverted_residual(x: Float[Array, "b h w c"], params: Mapping[str, Any], stride: int) -> Array | None:
    """The block in one kernel, if its BatchNorms are folded and that is the faster form."""
    from cgn_jax.kernels.fused import block

    if "folded_bias" not in params.get("expand", ()) or len(params["depthwise"]["kernel"]) != 3:
        return None
    if x.shape[0] == 1 or x.shape[-1] > block.WIDEST:
        return None
    weights = [
        params[layer][name] for layer in ("expand", "depthwise", "project") for name in ("kernel", "folded_bias")
    ]
    return block.inverted_residual(x, weights, stride)
