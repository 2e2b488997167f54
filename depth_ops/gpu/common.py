"""What the kernels share. An activation is a clamp to [0, CAP], or with a CAP of 0, the identity."""

from typing import Any

import triton
import triton.language as tl

PROGRAMS = 1056  # Eight for each of an H100's multiprocessors. More would leave more partial sums to add up.


def launch(kernel: Any, *arrays: Any, out: Any, grid: tuple[int, ...], **constants: Any) -> Any:
    """Runs `kernel` on `arrays`, followed by fresh ones shaped like `out`, which it returns."""
    import jax_triton  # It needs Python 3.12, and the kernels can be checked without it.

    return jax_triton.triton_call(*arrays, kernel=kernel, out_type=out, grid=grid, **constants)


def tile(side: int) -> int:
    """The least width that `tl.dot` takes and that holds `side`."""
    return max(16, triton.next_power_of_2(side))


@triton.jit
def activate(z, CAP: tl.constexpr):
    if CAP > 0:
        z = tl.minimum(tl.maximum(z, 0.0), CAP)
    return z


@triton.jit
def through(cotangent, z, CAP: tl.constexpr):
    """The gradient in z, from that in `activate(z)`."""
    if CAP > 0:
        cotangent = tl.where((z > 0) & (z < CAP), cotangent, 0.0)
    return cotangent


@triton.jit
def load_tile(a, rows, columns, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    inside = (rows < HEIGHT)[:, None] & (columns < WIDTH)[None, :]
    return tl.load(a + rows[:, None] * WIDTH + columns[None, :], mask=inside, other=0.0)


@triton.jit
def store_tile(a, rows, columns, value, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    inside = (rows < HEIGHT)[:, None] & (columns < WIDTH)[None, :]
    tl.store(a + rows[:, None] * WIDTH + columns[None, :], value, mask=inside)


@triton.jit
def load_row(a, columns, WIDTH: tl.constexpr):
    return tl.load(a + columns, mask=columns < WIDTH, other=0.0).to(tl.float32)[None, :]


@triton.jit
def product(a, b):
    """Half precision uses tensor cores. Float32 is exact, where the default would round it to 10 bits."""
    return tl.dot(a, b, input_precision="ieee")
