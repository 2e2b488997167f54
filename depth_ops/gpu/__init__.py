"""BatchNorm fused into convolutions, as Triton kernels for NVIDIA GPUs. This file alone needs no Triton."""

import importlib.util
from collections.abc import Sequence

import jax

from depth_ops.layers import Layer, identity

WIDEST_BLOCK = 32  # Input channels.


def is_cuda() -> bool:
    return "cuda" in jax.local_devices()[0].client.platform_version.lower()


def is_ampere_or_later() -> bool:
    return is_cuda() and float(jax.local_devices()[0].compute_capability) >= 8


def can_fuse() -> bool:
    """Whether the Triton kernels can run: on an NVIDIA GPU since Ampere, with the `cuda` extra."""
    return is_ampere_or_later() and importlib.util.find_spec("jax_triton") is not None


def has_chain(shape: tuple[int, ...], layers: Sequence[Layer]) -> bool:
    """Whether kernels infer these layers faster than XLA does: in a batch, if one of them is depthwise."""
    return len(shape) == 4 and shape[0] > 1 and any(x.kernel.shape[2] == 1 < len(x.kernel) for x in layers)


def has_block(shape: tuple[int, ...], layers: Sequence[Layer]) -> bool:
    """Whether these are an inverted residual for which `block`'s one kernel is the faster form."""
    kinds = [(len(layer.kernel), layer.activation) for layer in layers]
    if kinds != [(1, jax.nn.relu6), (3, jax.nn.relu6), (1, identity)] or layers[1].kernel.shape[2] > 1:
        return False
    return shape[0] > 1 and shape[-1] <= WIDEST_BLOCK
