"""Which layers of the fused way of training have a Triton kernel."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from depth_ops.deferred import Backend, Deferred, Sums
from depth_ops.gpu import depthwise, pointwise
from depth_ops.layers import identity
from depth_ops.passes import channel_sums

_CAPS: dict[Any, float] = {identity: 0.0, jax.nn.relu6: 6.0, jax.nn.relu: 1e30}


def _depthwise(source: Deferred, kernel: Array, stride: int) -> tuple[Array, Sums]:
    ones = jnp.ones(kernel.shape[-1])
    scale, shift = (ones, 0 * ones) if source.scale is None else source[1:3]
    return depthwise.convolve(source.x, scale, shift, kernel, stride, _CAPS[source.activation])


def _pointwise(source: Deferred, w: Array) -> tuple[Array, Sums] | None:
    if not (cap := _CAPS[source.activation]) or w.shape[1] > pointwise.WIDEST:
        return None
    y = pointwise.project(source.x.reshape(-1, len(w)), *source[1:3], w, cap).reshape(*source.x.shape[:3], -1)
    return y, channel_sums(y, y)


BACKEND = Backend(_depthwise, _pointwise, expands=False)
