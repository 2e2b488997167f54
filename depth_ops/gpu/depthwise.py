"""y = depthwise(activate(x * scale + shift)), with the sums of y and y**2 that its own BatchNorm needs.

B, H, W and C are the input's shape, K the kernel's size and S the stride, which must divide H and W. A lane is one
output column and channel, so any channel count fits; a row has L of them. A program takes T lanes of every G-th image,
and leaves its own partial sums.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array, Float

from depth_ops.gpu import common
from depth_ops.gpu.common import activate, through

LANES = 256


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def convolve(
    x: Float[Array, "b h w c"], scale: Array, shift: Array, kernel: Float[Array, "k k 1 c"], stride: int, cap: float
) -> tuple[Float[Array, "b h/stride w/stride c"], Float[Array, "2 c"]]:
    batch, height, width, channels = x.shape
    y = jax.ShapeDtypeStruct((batch, height // stride, width // stride, channels), x.dtype)
    plan = _plan(x, kernel, stride, cap)
    sums = jax.ShapeDtypeStruct((2, plan["G"] * width // stride, channels), jnp.float32)
    output, partials = common.launch(_forward, x, scale, shift, kernel, out=(y, sums), **plan)
    return output, partials.sum(1)


def _saving(x: Array, scale: Array, shift: Array, kernel: Array, stride: int, cap: float) -> tuple[Any, Any]:
    y, sums = convolve(x, scale, shift, kernel, stride, cap)
    return (y, sums), (x, scale, shift, kernel, y)


def _gradient(stride: int, cap: float, saved: tuple[Array, ...], slopes: tuple[Array, Array]) -> tuple[Array, ...]:
    x, _, _, kernel, y = saved
    (*_, width, channels), plan = y.shape, _plan(x, kernel, stride, cap)
    sums = jax.ShapeDtypeStruct((len(kernel) ** 2 + 2, plan["G"] * width, channels), jnp.float32)
    out = jax.ShapeDtypeStruct(x.shape, x.dtype), sums
    dx, partials = common.launch(_backward, *saved, *slopes, out=out, **plan)
    totals = partials.sum(1)
    return dx, totals[-2], totals[-1], totals[:-2].reshape(kernel.shape)


convolve.defvjp(_saving, _gradient)


def _plan(x: Array, kernel: Array, stride: int, cap: float) -> dict[str, Any]:
    (batch, height, width, channels), size = x.shape, len(kernel)
    rows = next(r for r in range(4 if size == 3 else 2, 0, -1) if height // stride % r == 0)
    shape = {"B": batch, "H": height, "W": width, "C": channels, "K": size, "S": stride, "R": rows, "T": LANES}
    chunks = triton.cdiv(width // stride * channels, LANES)
    groups = triton.cdiv(batch, max(round(chunks * batch / common.PROGRAMS), 1))
    return {"grid": (chunks, groups), "num_warps": 4, "num_stages": 1, "CAP": cap, "G": groups, **shape}


@triton.jit
def _taps(w, c, C: tl.constexpr, K: tl.constexpr):
    taps = ()
    for t in tl.static_range(K * K):
        taps = taps + (tl.load(w + t * C + c),)
    return taps


@triton.jit
def _input_row(
    x, r, col, scale, shift, H: tl.constexpr, L: tl.constexpr, C: tl.constexpr, K: tl.constexpr, CAP: tl.constexpr
):
    """Row r of the activated input at K horizontal offsets, zero outside the image."""
    row = ()
    for v in tl.static_range(K):
        at = col + (v - K // 2) * C
        inside = (at >= 0) & (at < L) & ((r >= 0) & (r < H))
        raw = tl.load(x + r * L + at, mask=inside, other=0.0).to(tl.float32)
        row = row + (tl.where(inside, activate(raw * scale + shift, CAP), 0.0),)
    return row


@triton.jit
def _forward(
    x,
    scale,
    shift,
    w,
    y,
    sums,
    B: tl.constexpr,
    G: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    K: tl.constexpr,
    S: tl.constexpr,
    R: tl.constexpr,
    T: tl.constexpr,
    CAP: tl.constexpr,
):
    """Walks down each image, R output rows at a time, with the input window in registers."""
    L: tl.constexpr = W // S * C
    group = tl.program_id(1).to(tl.int64)
    j = tl.program_id(0) * T + tl.arange(0, T)
    c = j % C
    col = j + j // C * (C * (S - 1))
    x += group * (H * W * C)
    y += group * (H // S * L)
    sc, sh, taps = tl.load(scale + c), tl.load(shift + c), _taps(w, c, C, K)
    total, squares = tl.zeros((T,), tl.float32), tl.zeros((T,), tl.float32)
    for _ in range(tl.program_id(1), B, G):
        window = ()
        for n in tl.static_range(K - S):
            window = window + _input_row(x, n - K // 2, col, sc, sh, H, W * C, C, K, CAP)
        for i in range(0, H // S, R):
            rows = window
            for n in tl.static_range(R * S):  # All loads come before any store, so they overlap.
                rows = rows + _input_row(x, i * S + (K - S - K // 2 + n), col, sc, sh, H, W * C, C, K, CAP)
            for n in tl.static_range(R):
                out = tl.zeros((T,), tl.float32)
                for t in tl.static_range(K * K):
                    out += taps[t] * rows[n * S * K + t]
                tl.store(y + (i + n) * L + j, out, mask=j < L)
                total += out
                squares += out * out
            window = rows[R * S * K :]
        x, y = x + G * H * W * C, y + G * (H // S * L)
    tl.store(sums + group * L + j, total, mask=j < L)
    tl.store(sums + (G + group) * L + j, squares, mask=j < L)


@triton.jit
def _gradient_row(
    y,
    dy,
    r,
    j,
    d_total,
    d_squares,
    H: tl.constexpr,
    L: tl.constexpr,
    C: tl.constexpr,
    LO: tl.constexpr,
    N: tl.constexpr,
):
    """Row r of the whole gradient of y, through the sums too, at N horizontal offsets from LO."""
    row = ()
    for v in tl.static_range(N):
        at = j + (LO + v) * C
        inside = (at >= 0) & (at < L) & ((r >= 0) & (r < H))
        direct = tl.load(dy + r * L + at, mask=inside, other=0.0).to(tl.float32)
        value = tl.load(y + r * L + at, mask=inside, other=0.0).to(tl.float32)
        row = row + (tl.where(inside, direct + d_total + d_squares * value, 0.0),)
    return row


@triton.jit
def _backward(
    x,
    scale,
    shift,
    w,
    y,
    dy,
    d_sums,
    dx,
    partials,
    B: tl.constexpr,
    G: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    K: tl.constexpr,
    S: tl.constexpr,
    R: tl.constexpr,
    T: tl.constexpr,
    CAP: tl.constexpr,
):
    """One pass gives dx and per-lane partial sums of dw, dscale and dshift. A lane owns S x S inputs."""
    L: tl.constexpr = W // S * C
    P: tl.constexpr = K // 2
    LO: tl.constexpr = 0 - P // S
    N: tl.constexpr = (S - 1 + P) // S - LO + 1  # Outputs that reach one lane's inputs, along each axis.
    group = tl.program_id(1).to(tl.int64)
    j = tl.program_id(0) * T + tl.arange(0, T)
    c = j % C
    col = j + j // C * (C * (S - 1))
    x, dx = x + group * (H * W * C), dx + group * (H * W * C)
    y, dy = y + group * (H // S * L), dy + group * (H // S * L)
    sc, sh, taps = tl.load(scale + c), tl.load(shift + c), _taps(w, c, C, K)
    d_total, d_squares = tl.load(d_sums + c), 2 * tl.load(d_sums + C + c)
    dw = ()
    for _ in tl.static_range(K * K):
        dw = dw + (tl.zeros((T,), tl.float32),)
    d_scale, d_shift = tl.zeros((T,), tl.float32), tl.zeros((T,), tl.float32)
    for _image in range(tl.program_id(1), B, G):
        window = ()
        for n in tl.static_range(N - 1):
            window = window + _gradient_row(y, dy, LO + n, j, d_total, d_squares, H // S, L, C, LO, N)
        for i in range(0, H // S, R):
            rows, inputs = window, ()
            for n in tl.static_range(R):
                rows = rows + _gradient_row(y, dy, i + (LO + N - 1 + n), j, d_total, d_squares, H // S, L, C, LO, N)
            for n in tl.static_range(R * S):
                for e in tl.static_range(S):
                    inputs = inputs + (tl.load(x + (i * S + n) * (W * C) + col + e * C, mask=j < L, other=0.0),)
            for n in tl.static_range(R * S):
                for e in tl.static_range(S):
                    raw = inputs[n * S + e].to(tl.float32)
                    z = raw * sc + sh
                    d_act, updated = tl.zeros((T,), tl.float32), ()
                    for t in tl.static_range(K * K):
                        if (n + P - t // K) % S == 0 and (e + P - t % K) % S == 0:
                            g = rows[((n + P - t // K) // S - LO) * N + (e + P - t % K) // S - LO]
                            d_act += g * taps[t]
                            updated = updated + (dw[t] + g * activate(z, CAP),)
                        else:
                            updated = updated + (dw[t],)
                    dw = updated
                    dz = through(d_act, z, CAP)
                    d_scale += dz * raw
                    d_shift += dz
                    tl.store(dx + (i * S + n) * (W * C) + col + e * C, dz * sc, mask=j < L)
            window = rows[R * N :]
        x, dx = x + G * H * W * C, dx + G * H * W * C
        y, dy = y + G * (H // S * L), dy + G * (H // S * L)
    results = dw + (d_scale, d_shift)
    for t in tl.static_range(K * K + 2):
        tl.store(partials + (t * G + group) * L + j, results[t], mask=j < L)
