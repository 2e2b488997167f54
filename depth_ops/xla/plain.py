"""XLA's own convolution."""

import jax
from jaxtyping import Array, Float


def convolve(x: Float[Array, "b *space c"], kernel: Float[Array, "*taps i o"], stride: int = 1) -> Array:
    """In two or three dimensions. Pads k // 2 zeros a side, as PyTorch does; "SAME" would shift a strided output."""
    *taps, inputs, _ = kernel.shape
    axes = "HWD"[: len(taps)]
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        window_strides=[stride] * len(taps),
        padding=[(size // 2, size // 2) for size in taps],
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
        feature_group_count=x.shape[-1] // inputs,
    )


def convolve_up(x: Float[Array, "b y x z c"], kernel: Float[Array, "4 4 4 o c"]) -> Float[Array, "b 2y 2x 2z o"]:
    kernel, numbers = kernel.astype(x.dtype), ("NHWDC", "HWDIO", "NHWDC")
    return jax.lax.conv_transpose(x, kernel, (2, 2, 2), "SAME", dimension_numbers=numbers, transpose_kernel=True)
