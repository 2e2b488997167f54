"""Parity of the operators, losses and metrics."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional as F

import bgrid_jax
import cgn_jax
import depth_ops
from cgn_jax import blocks
from depth_jax.evaluation import metrics
from depth_jax.parity.checks import GRADIENT_TOLERANCE, OUTPUT_TOLERANCE, Check, compare
from depth_jax.parity.samples import sample_batch
from depth_jax.reference import bgrid as reference_grid
from depth_jax.reference import losses as reference_losses
from depth_jax.reference import upsamplers as reference_upsamplers
from depth_jax.training import losses
from depth_ops.xla import volumes


def check_function(
    ours: Callable[..., Any], theirs: Callable[..., Any], *inputs: np.ndarray, gradients: bool = True
) -> list[Check]:
    """The output, and the gradient in every input."""
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    expected = theirs(*tensors)
    cotangent = _normal(*expected.shape)
    expected.backward(torch.tensor(cotangent))

    @jax.jit
    def run(*inputs: jax.Array) -> Any:
        # Under a gradient, XLA's form takes a kernel's place, so the output is computed both ways.
        outputs = {"output": ours(*inputs)}
        if not gradients:
            return outputs, ()
        output, backward = jax.vjp(ours, *inputs)
        return outputs | {"output under a gradient": output}, backward(cotangent)

    with jax.default_matmul_precision("highest"):
        outputs, cotangents = run(*inputs)
    checks = [compare("output", outputs, dict.fromkeys(outputs, expected.detach().numpy()), OUTPUT_TOLERANCE)]
    if gradients:
        found, wanted = (
            {f"input {i}": np.asarray(x) for i, x in enumerate(xs)} for xs in (cotangents, [x.grad for x in tensors])
        )
        checks.append(compare("gradients", found, wanted, GRADIENT_TOLERANCE, zeros=len(inputs) > 2))
    return checks


def _normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _channels_last(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda *maps: function(*(x.movedim(-1, 1) for x in maps)).movedim(1, -1)


def _csr(stretch: Any) -> list[Check]:
    theirs = _channels_last(functools.partial(reference_upsamplers.csr, k=8, stretch=stretch))
    inputs = (_normal(2, 3, 5, 24, seed=seed) for seed in (1, 2))
    return check_function(functools.partial(cgn_jax.csr, stretch=stretch), theirs, *inputs)


def _resize(ours: Callable[..., Any], theirs: Callable[..., Any]) -> list[Check]:
    return check_function(functools.partial(ours, factor=2), _channels_last(theirs), _normal(2, 3, 5, 12, seed=1))


def _convolution(batch: int, size: int, stride: int, groups: int) -> list[Check]:
    def theirs(x: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
        weight = kernel.permute(3, 2, 0, 1)
        return _channels_last(lambda x: F.conv2d(x, weight, stride=stride, padding=size // 2, groups=groups))(x)

    ours = functools.partial(depth_ops.convolve, stride=stride)
    return check_function(ours, theirs, _normal(batch, 9, 14, 8, seed=1), _normal(size, size, 8 // groups, 8, seed=2))


def _convolution_3d(ours: Callable[..., Any], theirs: Callable[..., Any], *kernel: int, **options: int) -> list[Check]:
    def convolve(x: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
        return _channels_last(lambda x: theirs(x, kernel.permute(4, 3, 0, 1, 2), **options))(x)

    return check_function(ours, convolve, _normal(2, 5, 6, 16, 8, seed=1), _normal(*kernel, 8, 8, seed=2))


def _grid(ours: Callable[..., Any], theirs: Callable[..., Any], *shape: int) -> list[Check]:
    guide = sample_batch(2, (18, 27))[0][..., 0]
    return check_function(
        lambda x: jax.vmap(ours)(x, guide),
        _channels_last(lambda x: theirs(x, torch.tensor(guide), 4, 8)),
        _normal(2, *shape, 2, seed=1),
    )


def _depths() -> tuple[np.ndarray, np.ndarray]:
    truth = sample_batch(2, (40, 56))[1]
    return np.exp(0.3 * _normal(*truth.shape)) * np.where(truth > 0, truth, 2), truth


def _loss(ours: Callable[..., Any], theirs: Callable[..., Any], **options: float) -> list[Check]:
    prediction, truth = _depths()
    return check_function(
        lambda x: ours(x, truth, **options), lambda x: theirs(x, torch.tensor(truth), **options), prediction
    )


def _metrics() -> list[Check]:
    prediction, truth = (x[0] for x in _depths())
    theirs = reference_losses.depth_metrics(torch.tensor(prediction), torch.tensor(truth))
    ours = jax.jit(metrics.depth_metrics)(prediction, truth, valid=truth > 0)
    return [compare("scores", ours, {name: x.numpy() for name, x in theirs.items()}, OUTPUT_TOLERANCE)]


CASES: dict[str, Callable[[], list[Check]]] = {
    "csr-nearest": functools.partial(_csr, "nearest"),
    "csr-linear": functools.partial(_csr, "linear"),
    "shuffle": functools.partial(_resize, blocks.shuffle, torch.nn.PixelShuffle(2)),
    "upsample": functools.partial(_resize, depth_ops.upsample, torch.nn.Upsample(scale_factor=2)),
    "enlarge": functools.partial(_resize, depth_ops.enlarge, torch.nn.Upsample(scale_factor=2, mode="bilinear")),
    "pointwise": functools.partial(_convolution, 2, 1, 2, 1),
    "dense-3x3": functools.partial(_convolution, 2, 3, 2, 1),
    "depthwise-3x3": functools.partial(_convolution, 2, 3, 2, 8),
    "depthwise-5x5": functools.partial(_convolution, 2, 5, 1, 8),
    "depthwise-one-image": functools.partial(_convolution, 1, 3, 1, 8),
    "conv3d": functools.partial(_convolution_3d, depth_ops.convolve, F.conv3d, 5, 5, 5, padding=2),
    "conv3d-folded": functools.partial(_convolution_3d, volumes.folded, F.conv3d, 5, 5, 5, padding=2),
    "conv3d-up": functools.partial(
        _convolution_3d, depth_ops.convolve_up, F.conv_transpose3d, 4, 4, 4, stride=2, padding=1
    ),
    "splat": functools.partial(_grid, bgrid_jax.splat, reference_grid.splat, 18, 27),
    "slice": functools.partial(_grid, bgrid_jax.slice_grid, reference_grid.slice_grid, 5, 7, 32),
    "loss-mse": functools.partial(_loss, losses.mse, reference_losses.mse, max_depth=10.0),
    "loss-l1-ssim": functools.partial(_loss, losses.l1_ssim, reference_losses.l1_ssim, max_depth=10.0),
    "loss-log-gradient": functools.partial(_loss, losses.log_gradient, reference_losses.log_gradient),
    "metrics": _metrics,
}
