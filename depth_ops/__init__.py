"""The array operations that both papers' networks are made of. Each picks the fastest known form for the platform.

Arrays are channels-last. Every choice of `kernels` computes the same function: "plain" is XLA's textbook form and the
oracle of the others, "auto" is the fast one, with the kernels of `cpu`, and "fused" adds the Triton kernels of `gpu`.
"""

from depth_ops.attention import attend
from depth_ops.batches import BATCH_AXIS, batch_mean, replicas
from depth_ops.convolution import chain, convolve, convolve_up, linear
from depth_ops.layers import Joined, Kernels, Layer, gelu, identity, upcast
from depth_ops.modules import BatchNorm, Block, Conv
from depth_ops.passes import exp_of_sum, layer_norm
from depth_ops.resizing import enlarge, resize, upsample
from depth_ops.windows import max_pool

__all__ = [
    "BATCH_AXIS",
    "BatchNorm",
    "Block",
    "Conv",
    "Joined",
    "Kernels",
    "Layer",
    "attend",
    "batch_mean",
    "chain",
    "convolve",
    "convolve_up",
    "enlarge",
    "exp_of_sum",
    "gelu",
    "identity",
    "layer_norm",
    "linear",
    "max_pool",
    "replicas",
    "resize",
    "upcast",
    "upsample",
]
