"""The CPU's backend for the fused way of training: what its kernels compute, and so what stands in for them."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from depth_ops.deferred import Backend, Deferred, Sums
from depth_ops.dispatch import Forms, Static, dispatch, on_cpu
from depth_ops.layers import Activation
from depth_ops.passes import channel_sums
from depth_ops.xla import chains

Operands = tuple[Array, Array | None, Array | None, Array]  # A source's x, scale and shift, and a kernel.


class Options(NamedTuple):
    module: str  # In `cpu`, with the functions `forward` and `backward`.
    activation: Activation
    stride: int = 1


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(options: Options, operands: Operands) -> tuple[Array, Sums]:
    return dispatch(Forms(_by_xla, _by_xla, _forward), Static(options), operands)


def _by_xla(options: Options, operands: Operands) -> tuple[Array, Sums]:
    *source, kernel = operands
    y = chains.convolve(Deferred(*source, options.activation).computed(fused=False), kernel, options.stride)  # type: ignore
    return y, channel_sums(y, y)


def _forward(options: Options, operands: Operands) -> tuple[Array, Sums]:
    return on_cpu(f"{options.module}:forward")(*operands, options.activation, options.stride)


def _saving(options: Options, operands: Operands) -> tuple[Any, Any]:
    y, sums = _convolve(options, operands)
    return (y, sums), (operands, y)


def _gradients(options: Options, saved: tuple[Operands, Array], cotangents: tuple[Array, Sums]) -> tuple[Operands]:
    leaves = dispatch(Forms(_types, _backward_by_xla, _backward), Static(options), *saved, cotangents)
    return (jax.tree.unflatten(jax.tree.structure(saved[0]), leaves),)


def _types(options: Options, operands: Operands, y: Array, cotangents: Any) -> Operands:
    return operands


def _backward_by_xla(options: Options, operands: Operands, y: Array, cotangents: Any) -> Operands:
    return jax.vjp(functools.partial(_by_xla, options), operands)[1](cotangents)[0]


def _backward(options: Options, operands: Operands, y: Array, cotangents: Any) -> Operands:
    dy, (d_sum, d_squares) = cotangents
    # The whole cotangent of y is then dy + y * row 0 + row 1.
    given = y, dy, jnp.stack([2 * d_squares, d_sum])
    return on_cpu(f"{options.module}:backward")(*operands, *given, options.activation, options.stride)


_convolve.defvjp(_saving, _gradients)


def _depthwise(source: Deferred, kernel: Array, stride: int) -> tuple[Array, Sums] | None:
    if len(kernel) % 2 == 0 or len(kernel) > 7 or stride > len(kernel):
        return None
    return _convolve(Options("depthwise", source.activation, stride), (*source[:3], kernel))


def _pointwise(source: Deferred, w: Array) -> tuple[Array, Sums]:
    return _convolve(Options("pointwise", source.activation), (*source[:3], w[None, None]))


BACKEND = Backend(_depthwise, _pointwise, expands=True)
