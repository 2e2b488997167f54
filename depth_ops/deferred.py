"""The fused way of training. A layer's output travels unnormalised, and the next one normalises it as it loads.

A `Backend` has the kernels for that: the CPU's or Triton's. XLA computes whatever they do not cover.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops import normalization
from depth_ops.batches import like
from depth_ops.layers import CLAMPS, Activation, Layer, identity
from depth_ops.normalization import Moments
from depth_ops.passes import affine, plain_affine
from depth_ops.xla import chains

Sums = Float[Array, "2 c"]  # Of a map, and of its square.


class Deferred(NamedTuple):
    """Stands for activation(x * scale + shift). With a matrix for `scale`, the product is an expansion's."""

    x: Float[Array, "b h w c"]
    scale: Array | None = None
    shift: Array | None = None
    activation: Activation = identity

    def computed(self, residual: Array | None = None, *, fused: bool = True) -> Array:
        x, scale, shift, activation = self
        if scale is None or shift is None:
            return activation(x)
        if scale.ndim == 2:
            x, scale = chains.pointwise(x, scale), jnp.ones_like(shift)
        is_fused = fused and activation in CLAMPS and (residual is None or residual.shape == x.shape)
        return (affine if is_fused else plain_affine)(x, scale, shift, residual, activation)


class Backend(NamedTuple):
    """Each convolves a source whose activation is one of `CLAMPS`, or gives None if it has no kernel for that."""

    depthwise: Callable[[Deferred, Float[Array, "k k 1 c"], int], tuple[Array, Sums] | None]
    pointwise: Callable[[Deferred, Float[Array, "i o"]], tuple[Array, Sums] | None]
    expands: bool  # Whether `depthwise` can expand its own input, so that the wide map never reaches memory.


def chain(x: Array, layers: Sequence[Layer], residual: Array | None, backend: Backend) -> tuple[Array, list]:
    source, statistics = Deferred(x), list[Moments | None]()
    for layer, following in zip(layers, [*layers[1:], None], strict=True):
        if backend.expands and following and _is_recomputed(source.x.shape, layer, following):
            y, matrix = source.computed(), layer.kernel[0, 0]
            stats = normalization.expansion_moments(y, matrix)
        else:
            (y, stats), matrix = _convolve(source, like(layer.kernel, x, keep_dtype=True), layer.stride, backend), None
        if layer.scale is None:  # A frozen layer among learning ones.
            gain, shift = jnp.ones_like(layer.bias), layer.bias
        else:
            gain, shift = normalization.as_affine(stats, layer.scale, layer.bias)
        gain, shift = (like(part, x, keep_dtype=True) for part in (gain if matrix is None else matrix * gain, shift))
        source = Deferred(y, gain, shift, layer.activation)
        statistics.append(None if layer.scale is None else stats)
    return source.computed(residual), statistics


def _is_recomputed(shape: tuple[int, ...], layer: Layer, following: Layer) -> bool:
    """An expansion before a depthwise layer is, if even one image is large beside its weights."""
    is_filtered = layer.kernel.shape[2] == shape[-1] and following.kernel.shape[2] == 1
    return is_filtered and normalization.is_expansion((1, *shape[1:]), layer.kernel, layer.stride)


def _convolve(
    source: Deferred, kernel: Float[Array, "k k i o"], stride: int, backend: Backend
) -> tuple[Array, Moments]:
    """The convolution, and its batch statistics, which cost nothing if they go unused."""
    (_, height, width, channels), (size, _, inputs, outputs), result = source.x.shape, kernel.shape, None
    source = source if source.activation in CLAMPS else Deferred(source.computed())
    if inputs == 1 < channels or (source.scale is not None and source.scale.ndim == 2):  # Depthwise.
        result = None if height % stride or width % stride else backend.depthwise(source, kernel, stride)
    elif size == 1:
        result = backend.pointwise(source._replace(x=source.x[:, ::stride, ::stride]), kernel[0, 0])
    if result:
        return result[0], normalization.from_sums(result[1], result[0].size // outputs)
    x = source.computed()
    y = chains.convolve(x, kernel.astype(x.dtype), stride)
    if normalization.is_expansion(x.shape, kernel, stride):
        return y, normalization.expansion_moments(x, kernel[0, 0])
    return y, normalization.moments(y)
