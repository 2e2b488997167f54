"""What the paper's networks share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

Image = Float[Array, "b h w 3"]
Map = Float[Array, "b h w c"]
Depth = Float[Array, "b h w"]

HEAD_BIAS = -1.0  # A sigmoid head starts at 27% of its range: 2.7 m of 10.

kernel_init = nn.initializers.he_normal()


def batch_norm(x: Array, *, train: bool, name: str) -> Array:
    """For use inside a compact module. Under a `pmap` axis named "batch", the statistics span it."""
    try:
        axis_name = "batch" if jax.lax.axis_size("batch") else None
    except NameError:
        axis_name = None
    return nn.BatchNorm(not train, momentum=0.9, dtype=x.dtype, axis_name=axis_name, name=name)(x)


def conv(
    x: Map, features: int, size: int, *, name: str, bias: float | None = None, init: Initializer = kernel_init
) -> Map:
    """For use inside a compact module. `bias` is where the bias starts, if there is to be one."""
    return nn.Conv(
        features,
        (size, size),
        use_bias=bias is not None,
        dtype=x.dtype,
        kernel_init=init,
        bias_init=nn.initializers.constant(bias or 0.0),
        conv_general_dilated=_product if size == 1 else None,
        name=name,
    )(x)


def _product(x: Map, kernel: Float[Array, "1 1 c o"], *_: object, **__: object) -> Map:
    """A 1x1 convolution as a matrix product, which compiles and runs faster."""
    return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:-1], -1)


def larger(a: Array, b: Array) -> Array:
    """For max pooling. A sliding window's gradient is slow, and a reduction's is 0 / 0 if XLA recomputes its input."""
    return jnp.where(a >= b, a, b)


def resize(x: Map, size: tuple[int, ...]) -> Map:
    """Bilinear, with half-pixel centres, and antialiased if it shrinks."""
    return jax.image.resize(x, (len(x), *size, x.shape[-1]), "bilinear")


def widen(x: Array) -> Array:
    """`x` in float32 at least."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))
