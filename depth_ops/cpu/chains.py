"""Which kernel computes a chain of layers."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from depth_ops.cpu import dense, separable, winograd
from depth_ops.cpu.activations import CODES, GELU
from depth_ops.cpu.products import DEPTH
from depth_ops.layers import Layer


def has_kernel(x: Array, layers: Sequence[Layer]) -> bool:
    """One dense layer has. So has a depthwise one between pointwise ones, of which the first is optional."""
    if not x.size or any(layer.activation not in CODES for layer in layers):
        return False
    *taps, inputs, outputs = layers[-min(len(layers), 2)].kernel.shape
    if len(set(taps)) > 1 or taps[0] % 2 == 0:
        return False
    if len(layers) == 1:
        return inputs == x.shape[-1] and (x.ndim == 4 or layers[0].stride == 1)
    *expand, _, project = layers
    channels = expand[0].kernel.shape[-1] if expand else x.shape[-1]
    is_depthwise = (inputs, outputs) == (1, channels) and math.prod(taps) <= DEPTH
    ends = [(layer.kernel.shape[:-1], layer.stride) for layer in (*expand, project)]
    are_pointwise = ends == [((1, 1, x.shape[-1]), 1)] * bool(expand) + [((1, 1, channels), 1)]
    return is_depthwise and are_pointwise and all(CODES[layer.activation] != GELU for layer in layers)


def chain(x: Array, layers: Sequence[Layer], residual: Array | None) -> Array:
    """Here every layer gets a bias, and a missing residual is an empty one."""
    layers, shape = [_complete(layer) for layer in layers], x.shape
    for layer in layers:
        shape = layer.output_shape(shape)
    residual = jnp.zeros(0, x.dtype) if residual is None else jnp.broadcast_to(residual, shape).astype(x.dtype).ravel()
    if len(layers) > 1:
        return separable.block(x, layers, residual)
    (layer,) = layers
    if x.ndim == 4:  # A map is a volume of one plane.
        x, layer = x[:, :, :, None], Layer(layer.kernel[:, :, None], layer.bias, None, layer.stride, layer.activation)
    return (winograd if winograd.suits(x, layer) else dense).convolve(x, layer, residual).reshape(shape)


def _complete(layer: Layer) -> Layer:
    bias = jnp.broadcast_to(0 if layer.bias is None else layer.bias, layer.kernel.shape[-1:])
    return Layer(layer.kernel.astype(jnp.float32), bias.astype(jnp.float32), None, layer.stride, layer.activation)
