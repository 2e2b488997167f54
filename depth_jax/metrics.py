"""The standard depth scores (Eigen et al., 2014), one per image. Depths are in metres."""

import functools

import chex
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def depth_metrics(
    prediction: Float[Array, "*b h w"], truth: Float[Array, "*b h w"], *, valid: Bool[Array, "*b h w"]
) -> dict[str, Float[Array, "*b"]]:
    """Each score over each image's valid pixels. An image with none scores NaN, since 0 would look perfect."""
    chex.assert_equal_shape([prediction, truth, valid])
    p, g = jnp.where(valid, prediction, 1.0), jnp.where(valid, truth, 1.0)
    mean = functools.partial(jnp.mean, axis=(-2, -1), where=valid)
    ratio, e = jnp.maximum(p / g, g / p), jnp.log(p / g)
    return {
        **{f"d{power}": mean(ratio < 1.25**power) for power in (1, 2, 3)},
        "abs_rel": mean(jnp.abs(p - g) / g),
        "sq_rel": mean(jnp.square(p - g) / g),
        "rmse": jnp.sqrt(mean(jnp.square(p - g))),
        "rmse_log": jnp.sqrt(mean(jnp.square(e))),
        "log10": mean(jnp.abs(e)) / jnp.log(10),
        "silog": 100 * jnp.sqrt(mean(jnp.square(e - mean(e, keepdims=True)))),
        "mae": mean(jnp.abs(p - g)),
    }
