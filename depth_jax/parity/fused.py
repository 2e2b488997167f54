"""Parity of the blocks that have kernels of their own, at sizes that no tile divides."""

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
from depth_ops import Block, Kernels


def _check_block(
    ours: Block, theirs: torch.nn.Module, mode: str, shape: tuple[int, ...] = (3, 6, 10, 6)
) -> list[Check]:
    """`mode` is "train", "frozen" for training with BatchNorm's running statistics, or "folded"."""
    x = np.random.default_rng(1).standard_normal(shape, np.float32)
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


def _inverted(
    kernels: Kernels, size: int, stride: int, mode: str, shape: tuple[int, ...] = (3, 6, 10, 6)
) -> list[Check]:
    theirs = reference_blocks.inverted(shape[-1], hidden := 6 * shape[-1] + 4, 5, size, stride)
    return _check_block(blocks.InvertedResidual(hidden, 5, size, stride, kernels=kernels), theirs, mode, shape)


def cases(kernels: Kernels) -> dict[str, Callable[[], list[Check]]]:
    """In float32 alone, so that no second try can hide a kernel's fault."""
    inverted, separable = functools.partial(_inverted, kernels), blocks.Separable(20, kernels=kernels)
    known = {
        "3x3": functools.partial(inverted, 3, 1, "train"),
        "3x3-strided": functools.partial(inverted, 3, 2, "train", (2, 10, 14, 6)),
        "frozen": functools.partial(inverted, 3, 2, "frozen"),
        "5x5-relu": lambda: _check_block(separable, reference_blocks.separable(6, 20), "train"),
        "inference": functools.partial(inverted, 3, 1, "folded"),
        "inference-wide": functools.partial(inverted, 3, 2, "folded", (2, 6, 10, 32)),
        "inference-5x5": functools.partial(inverted, 5, 1, "folded"),
    }
    return {f"{kernels}-{name}": case for name, case in known.items()}  # type: ignore[misc]
