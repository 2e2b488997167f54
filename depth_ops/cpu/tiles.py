"""Tiles: a few rows of float32 lanes that Numba keeps in vector registers.

A kernel loads a tile from `Rows`, computes with `fma` and the usual operators, and stores it. Scalars broadcast. A
function that takes a tile is compiled for its shape.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numba.np.arrayobj import populate_array

from depth_ops.cpu.target import routine

F32, I32, I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class Rows(NamedTuple):
    """A matrix whose row i begins at `data[starts[i]]`: any pixels of any map, with no copy."""

    data: np.ndarray
    starts: np.ndarray


class Tile(types.Type):
    def __init__(self, height: int, lanes: int) -> None:
        self.height, self.lanes, self.vector = height, lanes, ir.VectorType(F32, lanes)
        super().__init__(f"Tile{height}x{lanes}")


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, ir.ArrayType(tile.vector, tile.height))


# Shapes.


@intrinsic(prefer_literal=True)
def zeros(_, height, lanes):
    tile = Tile(height.literal_value, lanes.literal_value)
    return tile(height, lanes), lambda context, *_: context.get_constant_null(tile)


@intrinsic
def shape(_, tile):
    size = types.UniTuple(types.int64, 2)
    return size(tile), lambda context, builder, *_: context.make_tuple(
        builder, size, [I64(tile.height), I64(tile.lanes)]
    )


# Memory.


@routine
def scratch(size: int) -> np.ndarray:
    """Uninitialised floats that start on a cache line."""
    floats = np.empty(size + 15, np.float32)
    start = -np.int64(floats.ctypes.data) % 64 // 4
    return floats[start : start + size]


@intrinsic(prefer_literal=True)
def stack(_, size):
    """As `scratch`, for a few floats that the calling function alone needs."""
    kind = types.float32[::1]

    def emit(context, builder, signature, arguments):
        floats, result = (
            cgutils.alloca_once(builder, F32, size.literal_value),
            context.make_array(kind)(context, builder),
        )
        floats.align = 64
        return populate_array(result, floats, [I64(size.literal_value)], [I64(4)], I64(4), meminfo=None)._getvalue()

    return kind(size), emit


@intrinsic
def select(_, tile, matrix, first):
    """The rows of `matrix` that a tile covers, from `first` on. Past the end, the last row repeats."""
    pointers = types.UniTuple(types.CPointer(types.float32), tile.height)

    def emit(context, builder, signature, arguments):
        members = zip(matrix, cgutils.unpack_tuple(builder, arguments[1]), strict=True)
        data, starts = (context.make_array(kind)(context, builder, array) for kind, array in members)
        last, rows = builder.sub(builder.extract_value(starts.shape, 0), I64(1)), [arguments[2]]
        rows += [builder.add(rows[0], I64(i)) for i in range(1, tile.height)]

        def find(rows):
            return [builder.gep(data.data, [builder.load(builder.gep(starts.data, [row]))]) for row in rows]

        return _branch(
            builder,
            builder.icmp_signed("<=", rows[-1], last),
            lambda: find(rows),
            lambda: find(_call(builder, "llvm.smin.i64", row, last) for row in rows),
        )

    return pointers(tile, matrix, types.int64), emit


@intrinsic
def spaced(_, tile, array, start, step):
    """Rows `step` floats apart, from `start` floats into an array. With a step of 0, one row serves the whole tile."""
    pointers = types.UniTuple(types.CPointer(types.float32), tile.height)

    def emit(context, builder, signature, arguments):
        first = builder.gep(context.make_array(array)(context, builder, arguments[1]).data, [arguments[2]])
        rows = [builder.gep(first, [builder.mul(arguments[3], I64(i))]) for i in range(tile.height)]
        return context.make_tuple(builder, pointers, rows)

    return pointers(tile, array, types.int64, types.int64), emit


@intrinsic
def strided(_, tile, array, step, first, count):
    """As `select`, among `count` rows that are `step` floats apart."""
    pointers = types.UniTuple(types.CPointer(types.float32), tile.height)

    def emit(context, builder, signature, arguments):
        data, last = context.make_array(array)(context, builder, arguments[1]).data, builder.sub(arguments[4], I64(1))
        rows = [_call(builder, "llvm.smin.i64", builder.add(arguments[3], I64(i)), last) for i in range(tile.height)]
        return context.make_tuple(builder, pointers, [builder.gep(data, [builder.mul(i, arguments[2])]) for i in rows])

    return pointers(tile, array, *[types.int64] * 3), emit


@intrinsic
def load(_, tile, rows, column, count):
    """A tile of the same shape, from `count` floats of each row. Further lanes are zero, and are not read."""

    def emit(context, builder, signature, arguments):
        pointers, mask = _columns(builder, tile, *arguments[1:3]), _mask(builder, tile, arguments[3])
        name, zero = f"llvm.masked.load.v{tile.lanes}f32.p0", tile.vector(None)
        return _branch(
            builder,
            builder.icmp_signed(">=", arguments[3], I64(tile.lanes)),
            lambda: [builder.load(pointer, align=4) for pointer in pointers],
            lambda: [_call(builder, name, pointer, I32(4), mask, zero, result=tile.vector) for pointer in pointers],
        )

    return tile(tile, rows, types.int64, types.int64), emit


@intrinsic
def store(_, tile, rows, column, count):
    """Writes the first `count` lanes. Where `select` repeated a row, the first of the repeats stays."""

    def emit(context, builder, signature, arguments):
        pairs = zip(cgutils.unpack_tuple(builder, arguments[0]), _columns(builder, tile, *arguments[1:3]), strict=True)
        pairs = list(pairs)[::-1]
        # Only AVX-512 has a masked store that is as fast as a plain one.
        with builder.if_else(builder.icmp_signed(">=", arguments[3], I64(tile.lanes)), likely=True) as (whole, part):
            with whole:
                for vector, pointer in pairs:
                    builder.store(vector, pointer, align=4)
            with part, builder.if_else(builder.icmp_signed("==", arguments[3], I64(1))) as (one, several):
                with one:
                    for vector, pointer in pairs:
                        builder.store(
                            builder.extract_element(vector, I32(0)), builder.bitcast(pointer, F32.as_pointer())
                        )
                with several:
                    name, mask = f"llvm.masked.store.v{tile.lanes}f32.p0", _mask(builder, tile, arguments[3])
                    for vector, pointer in pairs:
                        _call(builder, name, vector, pointer, I32(4), mask, result=ir.VoidType())

    return types.void(tile, rows, types.int64, types.int64), emit


@intrinsic
def broadcast(_, tile, rows, column):
    """One float of each row, in all of that row's lanes."""

    def emit(context, builder, signature, arguments):
        floats = [builder.load(builder.gep(row, [arguments[2]])) for row in cgutils.unpack_tuple(builder, arguments[1])]
        return cgutils.pack_array(builder, [_splat(builder, x, tile.lanes) for x in floats])

    return tile(tile, rows, types.int64), emit


@intrinsic
def prefetch(_, address):
    """Starts to bring a line into the second cache. Any address is safe."""

    def emit(context, builder, signature, arguments):
        pointer = builder.inttoptr(arguments[0], F32.as_pointer())
        _call(builder, "llvm.prefetch.p0", pointer, I32(0), I32(2), I32(1), result=ir.VoidType())

    return types.void(types.int64), emit


# Arithmetic.


def _lanewise(operation: Callable[..., ir.Value], *operands: Any) -> tuple[Any, Callable[..., ir.Value]]:
    """The signature and the code of `operation(builder, *vectors)` on every row."""
    tile = next(x for x in operands if isinstance(x, Tile))
    operands = tuple(x if isinstance(x, Tile) else types.float32 for x in operands)

    def emit(context, builder, signature, arguments):
        columns = [
            cgutils.unpack_tuple(builder, x) if isinstance(kind, Tile) else [_splat(builder, x, tile.lanes)]
            for kind, x in zip(operands, arguments, strict=True)
        ]
        rows = [operation(builder, *(x[i % len(x)] for x in columns)) for i in range(tile.height)]
        return cgutils.pack_array(builder, rows)

    return tile(*operands), emit


@intrinsic
def fma(_, a, b, c):
    """a * b + c."""
    return _lanewise(_fma, a, b, c)


@intrinsic
def at_least(_, x, low):
    """A NaN in `x` stays, as in `at_most`."""
    return _lanewise(lambda builder, x, low: _bound(builder, ">", x, low), x, low)


@intrinsic
def at_most(_, x, high):
    return _lanewise(lambda builder, x, high: _bound(builder, "<", x, high), x, high)


@intrinsic
def where_inside(_, x, z, cap):
    """`x` where 0 < z < cap, and elsewhere 0."""

    def masked(builder, x, z, cap):
        inside = builder.and_(builder.fcmp_ordered(">", z, z.type(None)), builder.fcmp_ordered("<", z, cap))
        return builder.select(inside, x, x.type(None))

    return _lanewise(masked, x, z, cap)


@intrinsic
def low_bits_as_exponent(_, x):
    """The float whose exponent field is the low bits of `x`."""

    def shift(builder, x):
        bits = builder.bitcast(x, ir.VectorType(I32, x.type.count))
        return builder.bitcast(builder.shl(bits, _splat(builder, I32(23), x.type.count)), x.type)

    return _lanewise(shift, x)


@intrinsic
def transposed(_, tile):
    """Of a square tile, by interleaving its halves as often as its side has bits."""

    def emit(context, builder, signature, arguments):
        rows, side = cgutils.unpack_tuple(builder, arguments[0]), tile.lanes
        picks = [
            ir.VectorType(I32, side)([i // 2 + i % 2 * side + half for i in range(side)]) for half in (0, side // 2)
        ]
        for _ in range(side.bit_length() - 1):
            rows = [builder.shuffle_vector(rows[i], rows[i + side // 2], x) for i in range(side // 2) for x in picks]
        return cgutils.pack_array(builder, rows)

    return tile(tile), emit


def _define(symbol: Callable[..., Any], instruction: Callable[..., ir.Value]) -> None:
    apply = intrinsic(lambda _, a, b: _lanewise(instruction, a, b))

    @overload(symbol, jit_options={"forceinline": True})
    def on_tiles(a, b):
        return (lambda a, b: apply(a, b)) if Tile in (type(a), type(b)) else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)


def mixer(matrices: Sequence[np.ndarray]) -> Any:
    """A function that computes `matrix @ tile` with the matrix that fits, spending nothing on its zeros."""

    @intrinsic
    def mix(_, tile):
        (matrix,) = (matrix for matrix in matrices if matrix.shape[1] == tile.height)

        def emit(context, builder, signature, arguments):
            def combine(weights: Sequence[float]) -> ir.Value:
                pairs = zip(weights, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
                # A weight of 1 goes first, where it needs no product.
                terms = sorted(((w, x) for w, x in pairs if w), key=lambda term: term[0] != 1)
                (w, x), *rest = ((_splat(builder, F32(w), tile.lanes), x) for w, x in terms)
                return functools.reduce(
                    lambda total, term: _fma(builder, term[0], term[1], total), rest, builder.fmul(w, x)
                )

            return cgutils.pack_array(builder, [combine(weights) for weights in matrix.round(12).tolist()])

        return Tile(len(matrix), tile.lanes)(tile), emit

    return mix


def _call(builder: ir.IRBuilder, name: str, *arguments: ir.Value, result: ir.Type | None = None) -> ir.Value:
    kind = ir.FunctionType(result or arguments[0].type, [x.type for x in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _branch(builder: ir.IRBuilder, condition: ir.Value, usual: Callable[[], Any], rare: Callable[[], Any]) -> ir.Value:
    """The values that `usual` emits if `condition` holds, and otherwise those of `rare`, as one array."""
    with builder.if_else(condition, likely=True) as branches:
        ends = []
        for branch, emit in zip(branches, (usual, rare), strict=True):
            with branch:
                ends.append((cgutils.pack_array(builder, emit()), builder.block))
    result = builder.phi(ends[0][0].type)
    for end in ends:
        result.add_incoming(*end)
    return result


def _fma(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return _call(builder, f"llvm.fmuladd.v{a.type.count}f32", a, b, c)


def _bound(builder: ir.IRBuilder, comparison: str, x: ir.Value, bound: ir.Value) -> ir.Value:
    # Seeing a constant bound, LLVM would rewrite this one instruction as two or three.
    bound = _call(builder, f"llvm.arithmetic.fence.v{x.type.count}f32", bound)
    return builder.select(builder.fcmp_ordered(comparison, bound, x), bound, x)


def _splat(builder: ir.IRBuilder, x: ir.Value, lanes: int) -> ir.Value:
    first = builder.insert_element(ir.VectorType(x.type, lanes)(None), x, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None))


def _mask(builder: ir.IRBuilder, tile: Tile, count: ir.Value) -> ir.Value:
    lanes = ir.VectorType(I32, tile.lanes)(list(range(tile.lanes)))
    return builder.icmp_signed("<", lanes, _splat(builder, builder.trunc(count, I32), tile.lanes))


def _columns(builder: ir.IRBuilder, tile: Tile, rows: ir.Value, column: ir.Value) -> list[ir.Value]:
    pointers = (builder.gep(row, [column]) for row in cgutils.unpack_tuple(builder, rows))
    return [builder.bitcast(pointer, tile.vector.as_pointer()) for pointer in pointers]
