"""XLA's own convolution."""

import jax
from jaxtyping import Array, Float


def convolve(x: Float[Array, "b h w c"], kernel: Float[Array, "k k i o"], stride: int) -> Array:
    """Pads k // 2 zeros on every side, as PyTorch does; "SAME" would shift a strided output."""
    size, _, inputs, _ = kernel.shape
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(stride, stride),
        padding=[(size // 2, size // 2)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // inputs,
    )
