"""Training losses of a prediction against a target, both in metres. A target of 0 is a hole.

A batch with no valid pixel has loss 0 and finite gradients.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from depth_jax.data import sky
from depth_jax.evaluation.metrics import similarity
from depth_jax.models import LOSSES
from depth_ops import BATCH_AXIS, replicas

Depths = Float[Array, "b h w"]
Scalar = Float[Array, ""]


def masked_mean(x: Array, valid: Bool[Array, "..."], axis: tuple[int, ...] | None = None) -> Array:
    """Along `axis`, or with none, over the whole batch on every device."""
    total, count = jnp.sum(x, axis, where=valid), jnp.sum(valid, axis)
    if axis is None and replicas() > 1:
        total, count = jax.lax.psum((total, count), BATCH_AXIS)
    return total / jnp.maximum(count, 1)


def mse(prediction: Depths, target: Depths, *, max_depth: float) -> Scalar:
    """The bilateral-grid paper's loss (its equation 5), on depth as a share of `max_depth`."""
    chex.assert_equal_shape([prediction, target])
    return masked_mean(jnp.square((prediction - target) / max_depth), target > 0)


@LOSSES.register("l1_ssim")
def l1_ssim(prediction: Depths, target: Depths, *, max_depth: float, ssim_weight: float = 0.4) -> Scalar:
    """The Cocktail Glass paper's loss: L1 + `ssim_weight` * (1 - SSIM), over the batch's valid pixels."""
    chex.assert_equal_shape([prediction, target])
    valid = target > 0
    error = jnp.abs(prediction - target)
    if ssim_weight:
        error += ssim_weight * (1 - ssim(prediction, target, valid=valid, data_range=max_depth))
    return masked_mean(error, valid)


@LOSSES.register("log_gradient")
def log_gradient(prediction: Depths, target: Depths, *, gradient_weight: float = 0.5) -> Scalar:
    """Half scale-invariant log error (Eigen et al., 2014), plus its gradients at four scales (Li and Snavely, 2018)."""
    chex.assert_equal_shape([prediction, target])
    valid = target > 0
    e = _log_error(prediction, target)
    spread = masked_mean(jnp.square(e), valid, (1, 2)) - 0.5 * jnp.square(masked_mean(e, valid, (1, 2)))
    loss = masked_mean(jnp.sqrt(jnp.maximum(spread, 1e-12)), valid.any((1, 2)))
    for stride in (1, 2, 4, 8):
        coarse, known = e[:, ::stride, ::stride], valid[:, ::stride, ::stride]
        loss += gradient_weight * masked_mean(jnp.abs(jnp.diff(coarse, axis=1)), known[:, 1:] & known[:, :-1])
        loss += gradient_weight * masked_mean(jnp.abs(jnp.diff(coarse, axis=2)), known[:, :, 1:] & known[:, :, :-1])
    return loss


@LOSSES.register("mse")
def _mse_of_model(prediction: Depths, target: Depths, *, config: ConfigDict) -> Scalar:
    return mse(prediction, target, max_depth=config.model.max_depth)


def error_loss(error: Depths, prediction: Depths, target: Depths) -> Scalar:
    """A Laplace likelihood, least where `error` is the mean |ln(prediction / target)|. It leaves depth alone."""
    real = jax.lax.stop_gradient(jnp.abs(_log_error(prediction, target)))
    return _mean_of_images(real / error + jnp.log(error), target > 0)


def sky_loss(probability: Depths, labels: Depths, target: Depths) -> Scalar:
    """Cross-entropy against a record's map of the sky. Whatever has a depth is solid."""
    right = jnp.where((labels == sky.SKY) & (target == 0), probability, 1 - probability)
    return _mean_of_images(-jnp.log(right + 1e-7), (labels != sky.UNKNOWN) | (target > 0))


def _mean_of_images(x: Depths, valid: Bool[Array, "b h w"]) -> Scalar:
    """An image with a few readings counts as much as one that is full of them."""
    return masked_mean(masked_mean(x, valid, (1, 2)), valid.any((1, 2)))


def _log_error(prediction: Depths, target: Depths) -> Depths:
    # Holes go before the logarithm: masking afterwards leaves NaN gradients.
    return jnp.log(jnp.where(target > 0, jnp.maximum(prediction, 1e-3), 1.0) / jnp.where(target > 0, target, 1.0))


def ssim(x: Depths, y: Depths, *, valid: Bool[Array, "b h w"], data_range: float) -> Depths:
    """Structural similarity at each pixel, from the valid pixels in an 11x11 Gaussian window of sigma 1.5."""
    rows, columns = (_gaussian_band(side).astype(x.dtype) for side in x.shape[1:])

    def blur(z: Array) -> Array:
        return jnp.einsum("ih,bhw,jw->bij", rows, jnp.where(valid, z, 0), columns, precision="highest")

    weight = jnp.maximum(blur(jnp.ones_like(x)), 1e-8)
    mean_x, mean_y, squares, product = (blur(z) / weight for z in (x, y, x * x + y * y, x * y))
    return similarity(mean_x, mean_y, squares, product, data_range)


def _gaussian_band(side: int) -> Float[np.ndarray, "side side"]:
    """The window as a matrix: a product with it is far faster than a one-channel convolution."""
    offsets = np.arange(side)[:, None] - np.arange(side)
    window = np.exp(-np.square(np.arange(6)) / (2 * 1.5**2))
    window /= 2 * window.sum() - window[0]
    return np.append(window, 0.0)[np.minimum(np.abs(offsets), 6)]
