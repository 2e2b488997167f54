"""What the paper's networks share."""

import flax.linen as nn
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

from depth_ops import BATCH_AXIS, Path, convolve, replicas

Image = Float[Array, "b h w 3"]
Map = Float[Array, "b h w c"]
Grid = Float[Array, "b y x z c"]
Depth = Float[Array, "b h w"]

HEAD_BIAS = -1.0  # A sigmoid head starts at 27% of its range: 2.7 m of 10.

kernel_init = nn.initializers.he_normal()


def batch_norm(x: Array, *, train: bool, name: str) -> Array:
    """For use inside a compact module. Under a `pmap` axis named "batch", the statistics span it."""
    axis_name = BATCH_AXIS if replicas() > 1 else None
    return nn.BatchNorm(not train, momentum=0.9, dtype=x.dtype, axis_name=axis_name, name=name)(x)


def conv(
    x: Map,
    features: int,
    size: int,
    *,
    name: str,
    bias: float | None = None,
    init: Initializer = kernel_init,
    path: Path = "auto",
) -> Map:
    """For use inside a compact module. `bias` is where the bias starts, if there is to be one."""
    return nn.Conv(
        features,
        (size, size),
        use_bias=bias is not None,
        dtype=x.dtype,
        kernel_init=init,
        bias_init=nn.initializers.constant(bias or 0.0),
        conv_general_dilated=lambda x, kernel, *_, **__: convolve(x, kernel, path=path),
        name=name,
    )(x)
