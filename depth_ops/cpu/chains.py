"""Which kernel computes a chain of layers."""

import dataclasses
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from depth_ops.cpu import dense, separable, target, winograd
from depth_ops.cpu.activations import CODES, GELU
from depth_ops.cpu.products import DEPTH
from depth_ops.layers import Joined, Layer, whole


def has_kernel(shape: tuple[int, ...], layers: Sequence[Layer]) -> bool:
    """One dense layer has. So has a depthwise one between pointwise ones, of which the first is optional."""
    if len(shape) < 4 or any(layer.activation not in CODES for layer in layers):
        return False
    *taps, inputs, outputs = layers[-min(len(layers), 2)].kernel.shape
    if len(set(taps)) > 1 or taps[0] % 2 == 0:
        return False
    if len(layers) == 1:
        return inputs == shape[-1] and (len(shape) == 4 or layers[0].stride == 1)
    *expand, _, project = layers
    channels = expand[0].kernel.shape[-1] if expand else shape[-1]
    is_depthwise = (inputs, outputs) == (1, channels) and math.prod(taps) <= DEPTH
    ends = [(layer.kernel.shape[:-1], layer.stride) for layer in (*expand, project)]
    are_pointwise = ends == [((1, 1, shape[-1]), 1)] * bool(expand) + [((1, 1, channels), 1)]
    return is_depthwise and are_pointwise and all(CODES[layer.activation] != GELU for layer in layers)


def chain(x: Array | Joined, layers: Sequence[Layer], residual: Array | None) -> Array:
    shape, first = x.shape, layers[0]
    for layer in layers:
        shape = layer.output_shape(shape)
    if len(layers) == 1 and _is_faster_in_bfloat16(first):
        y = jnp.matmul(whole(x), first.kernel[0, 0], preferred_element_type=jnp.float32) + first.bias
        return first.activation(y if residual is None else y + residual)
    if len(layers) == 1 and residual is None and _is_outweighed(x.shape, first):
        # The images lie one above another, with zeros between, and share one reading of the weights.
        (batch, height, *rest), gap = x.shape, len(first.kernel) // 2
        tall = jnp.pad(whole(x), [(0, 0), (0, gap), *[(0, 0)] * len(rest)]).reshape(1, -1, *rest)
        return chain(tall, layers, None).reshape(batch, height + gap, *shape[2:])[:, :height]
    residual = jnp.zeros(0, jnp.float32) if residual is None else jnp.broadcast_to(residual, shape).ravel()
    if len(layers) > 1:
        return separable.block(x, layers, residual)
    x, layer = whole(x), layers[0]
    if x.ndim == 4:  # A map is a volume of one plane.
        x, layer = x[:, :, :, None], dataclasses.replace(layer, kernel=layer.kernel[:, :, None])
    return (winograd if winograd.suits(x, layer) else dense).convolve(x, layer, residual).reshape(shape)


def _is_outweighed(shape: tuple[int, ...], layer: Layer) -> bool:
    """Whether each of several images is small beside a kernel with taps."""
    is_small = math.prod(shape[1:]) < layer.kernel.size / 4
    return shape[0] > 1 and layer.stride == 1 and len(layer.kernel) > 1 and is_small


def _is_faster_in_bfloat16(layer: Layer) -> bool:
    """With an instruction for them, XLA's large bfloat16 products outrun any in float32, if they sum in float32."""
    is_large_product = layer.kernel.shape[:-2] == (1, 1) and layer.stride == 1 and min(layer.kernel.shape[2:]) >= 256
    return is_large_product and layer.kernel.dtype == jnp.bfloat16 and target.HAS_BFLOAT16
