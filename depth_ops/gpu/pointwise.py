"""y = activate(x * scale + shift) @ w, for x of N rows and K channels, and w of O columns.

A tile has M rows and KC channels. OP is O, rounded up to a tile's width.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array, Float

from depth_ops.gpu import common
from depth_ops.gpu.common import activate, load_row, load_tile, product, store_tile, through

WIDEST = 128  # Outputs beyond this would not fit in registers.


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def project(
    x: Float[Array, "n k"], scale: Array, shift: Array, w: Float[Array, "k o"], cap: float
) -> Float[Array, "n o"]:
    plan, out = _plan(x, w, cap), jax.ShapeDtypeStruct((len(x), w.shape[1]), x.dtype)
    grid, warps = (triton.cdiv(len(x), 128),), 8 if plan["OP"] > 32 else 4
    return common.launch(_forward, x, scale, shift, w, out=out, grid=grid, num_warps=warps, M=128, **plan)


def _gradient(cap: float, saved: tuple[Array, ...], dy: Array) -> tuple[Array, ...]:
    x, _, _, w = saved
    plan = _plan(x, w, cap)
    chunks = triton.cdiv(len(w), plan["KC"])
    groups = min(max(common.PROGRAMS // chunks, 1), triton.cdiv(len(x), 64))
    warps = 8 if plan["KC"] * plan["OP"] > 2048 else 4
    partials = (jax.ShapeDtypeStruct((groups, *shape), jnp.float32) for shape in (w.shape, (2, len(w))))
    out = jax.ShapeDtypeStruct(x.shape, x.dtype), *partials
    dx, dw, d_affine = common.launch(
        _backward, *saved, dy, out=out, grid=(chunks, groups), num_warps=warps, G=groups, M=64, **plan
    )
    return dx, *d_affine.sum(0), dw.sum(0)


project.defvjp(lambda *args: (project(*args), args[:4]), _gradient)


def _plan(x: Array, w: Array, cap: float) -> dict[str, Any]:
    k, o = w.shape
    return {"N": len(x), "K": k, "O": o, "KC": 32 if k % 64 else 64, "OP": common.tile(o), "CAP": cap, "num_stages": 2}


@triton.jit
def _forward(
    x,
    scale,
    shift,
    w,
    y,
    N: tl.constexpr,
    K: tl.constexpr,
    O: tl.constexpr,
    M: tl.constexpr,
    KC: tl.constexpr,
    OP: tl.constexpr,
    CAP: tl.constexpr,
):
    rows, o = tl.program_id(0).to(tl.int64) * M + tl.arange(0, M), tl.arange(0, OP)
    out = tl.zeros((M, OP), tl.float32)
    for start in range(0, K, KC):
        k = start + tl.arange(0, KC)
        raw = load_tile(x, rows, k, N, K)
        z = raw.to(tl.float32) * load_row(scale, k, K) + load_row(shift, k, K)
        out += product(activate(z, CAP).to(raw.dtype), load_tile(w, k, o, K, O).to(raw.dtype))
    store_tile(y, rows, o, out, N, O)


@triton.jit
def _backward(
    x,
    scale,
    shift,
    w,
    dy,
    dx,
    dw,
    d_affine,
    N: tl.constexpr,
    G: tl.constexpr,
    K: tl.constexpr,
    O: tl.constexpr,
    M: tl.constexpr,
    KC: tl.constexpr,
    OP: tl.constexpr,
    CAP: tl.constexpr,
):
    """A program takes KC channels of every G-th tile of rows. Rows past the end have no dy, and so add nothing."""
    k, o, g = tl.program_id(0) * KC + tl.arange(0, KC), tl.arange(0, OP), tl.program_id(1)
    sc, sh = load_row(scale, k, K), load_row(shift, k, K)
    weights = tl.trans(load_tile(w, k, o, K, O).to(x.dtype.element_ty))
    d_weights = tl.zeros((KC, OP), tl.float32)
    d_scale, d_shift = tl.zeros((M, KC), tl.float32), tl.zeros((M, KC), tl.float32)
    for start in range(0, N, G * M):
        rows = g.to(tl.int64) * M + start + tl.arange(0, M)
        raw, d_out = load_tile(x, rows, k, N, K).to(tl.float32), load_tile(dy, rows, o, N, O)
        z = raw * sc + sh
        dz = through(product(d_out, weights), z, CAP)
        store_tile(dx, rows, k, dz * sc, N, K)
        d_weights += product(tl.trans(activate(z, CAP).to(d_out.dtype)), d_out)
        d_scale += dz * raw
        d_shift += dz
    store_tile(dw + g * (K * O), k, o, d_weights, K, O)
    tl.store(d_affine + 2 * g * K + k, tl.sum(d_scale, 0), mask=k < K)
    tl.store(d_affine + (2 * g + 1) * K + k, tl.sum(d_shift, 0), mask=k < K)
