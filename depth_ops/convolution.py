"""The one place that decides how convolutions are computed. They compute in the dtype of their input."""

import importlib
import typing
from collections.abc import Sequence

import chex
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops import deferred, gpu
from depth_ops.dispatch import Forms, dispatch
from depth_ops.layers import Activation, Joined, Kernels, Layer, identity, whole
from depth_ops.normalization import Moments, is_fused
from depth_ops.xla import chains, plain, volumes


def chain(
    x: Float[Array, "b *space c"] | Joined,
    layers: Sequence[Layer],
    *,
    residual: Array | None = None,
    train: bool = False,
    kernels: Kernels = "auto",
) -> tuple[Array, list[Moments | None]]:
    """The layers in turn, and the batch statistics of those with a `scale`. `residual` joins the last one's bias.

    `train` picks the forms whose gradients are fastest, as a `scale` does.
    """
    if kernels not in typing.get_args(Kernels):
        raise ValueError(f"kernels is {kernels!r}; expected one of {typing.get_args(Kernels)}.")
    chex.assert_shape([layer.bias for layer in layers], [layer.kernel.shape[-1:] for layer in layers])
    is_training = train or any(layer.scale is not None for layer in layers)
    if is_training and len(x.shape) == 4 and is_fused(whole(x), kernels):
        backend = importlib.import_module(f"depth_ops.{'gpu' if kernels == 'fused' else 'cpu'}.backend").BACKEND
        return deferred.chain(whole(x), layers, residual, backend)
    if is_training or kernels == "plain":
        return chains.chain(whole(x), layers, residual, is_plain=kernels == "plain")
    triton = _by_triton if kernels == "fused" and gpu.has_chain(x.shape, layers) else None
    return dispatch(Forms(_plainly, _by_xla, _on_cpu, triton), x, list(layers), residual), [None] * len(layers)


def convolve(
    x: Float[Array, "b *space c"],
    kernel: Float[Array, "*taps i o"],
    bias: Float[Array, " o"] | None = None,
    *,
    stride: int = 1,
    activation: Activation = identity,
    residual: Array | None = None,
    kernels: Kernels = "auto",
) -> Array:
    """One `Layer`."""
    bias = jnp.zeros(kernel.shape[-1], x.dtype) if bias is None else bias
    return chain(x, [Layer(kernel, bias, None, stride, activation)], residual=residual, kernels=kernels)[0]


def linear(
    x: Float[Array, "b n i"],
    kernel: Float[Array, "i o"],
    bias: Float[Array, " o"] | None = None,
    *,
    activation: Activation = identity,
    residual: Float[Array, "b n o"] | None = None,
    kernels: Kernels = "auto",
) -> Float[Array, "b n o"]:
    """activation(x @ kernel + bias + residual)."""
    residual = None if residual is None else residual[:, None]
    return convolve(x[:, None], kernel[None, None], bias, activation=activation, residual=residual, kernels=kernels)[
        :, 0
    ]


def convolve_up(
    x: Float[Array, "b y x z c"], kernel: Float[Array, "4 4 4 o c"], *, kernels: Kernels = "auto"
) -> Float[Array, "b 2y 2x 2z o"]:
    """Transposed convolution at stride 2, as PyTorch's with padding 1: input i and tap t meet at 2 i + t - 1."""
    if kernels == "plain":
        return plain.convolve_up(x, kernel)
    return dispatch(Forms(plain.convolve_up, _up_by_xla, _up_on_cpu), x, kernel)


def _plainly(x: Array | Joined, layers: list[Layer], residual: Array | None) -> Array:
    return chains.chain(whole(x), layers, residual, is_plain=True)[0]


def _by_xla(x: Array | Joined, layers: list[Layer], residual: Array | None) -> Array:
    return chains.chain(whole(x), layers, residual)[0]


def _up_by_xla(x: Array, kernel: Array) -> Array:
    return volumes.convolve_up(x, kernel, chains.convolve)


# Numba and Triton take a while to import, so they wait until a kernel is compiled.


def _on_cpu(x: Array | Joined, layers: list[Layer], residual: Array | None) -> Array:
    from depth_ops.cpu import chains

    return (chains.chain if chains.has_kernel(x.shape, layers) else _by_xla)(x, layers, residual)


def _up_on_cpu(x: Array, kernel: Array) -> Array:
    return volumes.convolve_up(
        x, kernel, lambda x, kernel: _on_cpu(x, [Layer(kernel, jnp.zeros(kernel.shape[-1]))], None)
    )


def _by_triton(x: Array | Joined, layers: list[Layer], residual: Array | None) -> Array:
    from depth_ops.gpu import backend, block

    if not gpu.has_block(x.shape, layers):
        return deferred.chain(whole(x), layers, residual, backend.BACKEND)[0]
    y = block.inverted_residual(
        whole(x), [part for layer in layers for part in (layer.kernel, layer.bias)], layers[1].stride
    )
    return y if residual is None else y + residual
