"""The array operations that both papers' networks are made of, each in the fastest known form for the platform.

Arrays are channels-last. Every `Path` computes the same function: "plain" is XLA's textbook form and the oracle of
the others, "auto" is the fast one, and "fused" adds the Triton kernels of `cgn_jax`.
"""

from depth_ops.batches import BATCH_AXIS, batch_mean, replicas
from depth_ops.convolution import Path, convolve, pointwise, widen
from depth_ops.resizing import enlarge, resize, upsample
from depth_ops.windows import max_pool

__all__ = [
    "BATCH_AXIS",
    "Path",
    "batch_mean",
    "convolve",
    "enlarge",
    "max_pool",
    "pointwise",
    "replicas",
    "resize",
    "upsample",
    "widen",
]
