"""A whole inverted residual for inference, so that its wide middle never reaches memory.

Each tap of the 3x3 depthwise kernel expands its own pixels again. That pays only where the input is narrow.
The input is (B, H, W, C), the middle has E channels and the output O. A program takes M output pixels.
"""

from collections.abc import Sequence

import jax
import triton
import triton.language as tl
from jaxtyping import Array, Float

from depth_ops.gpu import common
from depth_ops.gpu.common import activate, load_row, load_tile, product, store_tile


def inverted_residual(x: Float[Array, "b h w c"], weights: Sequence[Array], stride: int) -> Float[Array, "b y x o"]:
    """`weights` are the kernel and the bias of the expansion, of the depthwise layer and of the projection."""
    (batch, height, width, channels), (hidden, features) = x.shape, weights[4].shape[-2:]
    rows, columns = triton.cdiv(height, stride), triton.cdiv(width, stride)
    out = jax.ShapeDtypeStruct((batch, rows, columns, features), x.dtype)
    shape = {"H": height, "W": width, "C": channels, "E": hidden, "O": features, "S": stride}
    pixels = 128 if x.dtype.itemsize == 2 else 32  # So that float32 fits in the shared memory of every GPU.
    tiles = {"M": pixels, "EC": 32, "CP": common.tile(channels), "OP": common.tile(features)}
    tiles |= {"num_warps": 4, "num_stages": 1}
    return common.launch(
        _block, x, *weights, out=out, grid=(triton.cdiv(rows * columns, pixels), batch), **shape, **tiles
    )


@triton.jit
def _block(
    x,
    expand,
    expand_bias,
    taps,
    taps_bias,
    project,
    project_bias,
    y,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    E: tl.constexpr,
    O: tl.constexpr,
    S: tl.constexpr,
    M: tl.constexpr,
    EC: tl.constexpr,
    CP: tl.constexpr,
    OP: tl.constexpr,
):
    COLUMNS: tl.constexpr = (W + S - 1) // S
    PIXELS: tl.constexpr = (H + S - 1) // S * COLUMNS
    b = tl.program_id(1).to(tl.int64)
    x += b * (H * W * C)
    pixel, c, o = tl.program_id(0) * M + tl.arange(0, M), tl.arange(0, CP), tl.arange(0, OP)
    out = tl.zeros((M, OP), tl.float32)
    for start in range(0, E, EC):
        e = start + tl.arange(0, EC)
        expansion, bias = load_tile(expand, c, e, C, E).to(x.dtype.element_ty), load_row(expand_bias, e, E)
        filtered = tl.zeros((M, EC), tl.float32) + load_row(taps_bias, e, E)
        for t in tl.static_range(9):
            row, column = pixel // COLUMNS * S + (t // 3 - 1), pixel % COLUMNS * S + (t % 3 - 1)
            inside = (row >= 0) & (row < H) & (column >= 0) & (column < W)
            wide = activate(
                product(load_tile(x, tl.where(inside, row * W + column, H * W), c, H * W, C), expansion) + bias, 6.0
            )
            filtered += tl.where(inside[:, None], wide, 0.0) * load_row(taps + t * E, e, E)
        out += product(activate(filtered, 6.0).to(expansion.dtype), load_tile(project, e, o, E, O).to(expansion.dtype))
    store_tile(y + b * (PIXELS * O), pixel, o, out + load_row(project_bias, o, O), PIXELS, O)
