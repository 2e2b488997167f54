"""Parity of the blocks that have Triton kernels, at sizes that no tile divides."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

from cgn_jax import blocks, fold
from depth_jax.models import flatten, unflatten
from depth_jax.parity.checks import Check
from depth_jax.parity.functions import check_function
from depth_jax.parity.samples import random_tensors
from depth_jax.reference import blocks as reference_blocks
from depth_jax.reference import weights
from depth_ops import Block

CHANNELS = 6


def _check_block(ours: Block, theirs: torch.nn.Module, mode: str) -> list[Check]:
    """`mode` is "train", "frozen" for training with BatchNorm's running statistics, or "folded"."""
    ours, x = ours.clone(kernels="fused"), np.random.default_rng(1).standard_normal((3, 6, 10, CHANNELS), np.float32)
    init = functools.partial(ours.clone(kernels="plain").init, train=False)
    tensors = random_tensors(flatten(jax.eval_shape(init, jax.random.key(0), x)))
    tensors |= {name: 3 * tensors[name] for name in tensors if name.endswith("scale")}  # To reach a ReLU6's cap.
    weights.load(theirs.train(mode == "train"), tensors)
    names = [name for name in tensors if name.startswith("params/") and mode != "folded"]

    def run_ours(x: Any, *params: Any) -> Any:
        variables = unflatten(tensors | dict(zip(names, params, strict=True)))
        variables = fold(variables) if mode == "folded" else variables
        return ours.apply(variables, x, train=mode == "train", mutable="batch_stats")[0]

    def run_theirs(x: Any, *params: Any) -> Any:
        keys = map(weights.torch_names(tensors).get, names)
        given: Any = {key: p.permute(3, 2, 0, 1) if p.ndim == 4 else p for key, p in zip(keys, params, strict=True)}
        return torch.func.functional_call(theirs, given, x.movedim(-1, 1)).movedim(1, -1)

    return check_function(run_ours, run_theirs, x, *(tensors[name] for name in names), gradients=mode != "folded")


def _inverted(size: int, stride: int, mode: str) -> list[Check]:
    theirs = reference_blocks.inverted(CHANNELS, 40, 5, size, stride)
    return _check_block(blocks.InvertedResidual(40, 5, size, stride), theirs, mode)


CASES: dict[str, Callable[[], list[Check]]] = {
    "fused-3x3": functools.partial(_inverted, 3, 1, "train"),
    "fused-3x3-strided": functools.partial(_inverted, 3, 2, "train"),
    "fused-frozen": functools.partial(_inverted, 3, 2, "frozen"),
    "fused-5x5-relu": lambda: _check_block(blocks.Separable(20), reference_blocks.separable(CHANNELS, 20), "train"),
    "fused-inference": functools.partial(_inverted, 3, 1, "folded"),
    "fused-inference-strided": functools.partial(_inverted, 3, 2, "folded"),
}
