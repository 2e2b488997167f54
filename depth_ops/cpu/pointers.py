"""C's pointers and function calls, which Numba lacks. An address is an integer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from depth_ops.cpu import ffi
from depth_ops.cpu.tiles import I64

calloc = types.ExternalFunction("calloc", types.int64(types.int64, types.int64))
free = types.ExternalFunction("free", types.void(types.int64))
sched_yield = types.ExternalFunction("sched_yield", types.int32())


def c_function(context: Any, builder: ir.IRBuilder, body: Any, arity: int) -> ir.Value:
    """The address of a new C function of `arity` integers, whose code `body(context, builder, *integers)` emits."""
    kind = ir.FunctionType(I64, [I64] * arity)
    function = ir.Function(builder.module, kind, builder.module.get_unique_name("entry"))
    function.linkage, inner = "internal", ir.IRBuilder(function.append_basic_block())
    inner.ret(body(context, inner, *function.args))
    return builder.ptrtoint(function, I64)


def invoke(context: Any, builder: ir.IRBuilder, function: Any, kinds: tuple[Any, ...], values: list[Any]) -> Any:
    """Calls a Numba function. It gives whether that raised, and its result."""
    function.compile(kinds)
    compiled = function.overloads[kinds]
    context.add_linking_libs([compiled.library])
    status, result = context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, values)
    return builder.zext(status.is_error, I64), result


def element(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type, index: ir.Value) -> ir.Value:
    return builder.load(builder.gep(builder.inttoptr(address, kind.as_pointer()), [index]))


@intrinsic
def read(_, address, index, dtype):
    def emit(context, builder, signature, arguments):
        return element(builder, arguments[0], context.get_value_type(dtype.dtype), arguments[1])

    return dtype.dtype(types.int64, types.int64, dtype), emit


@intrinsic
def _at(_, address, structure):
    def emit(context, builder, signature, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(structure.dtype))

    return structure.dtype(types.int64, structure), emit


overload(ffi.at)(lambda address, kind: lambda address, kind: _at(address, kind))


@intrinsic
def new_request(_, structure):
    """A function's arguments, on the stack. They are zero but for the first, which is their size."""

    def emit(context, builder, signature, arguments):
        memory = cgutils.alloca_once(builder, ir.ArrayType(I64, structure.dtype.size // 8), zfill=True)
        builder.store(I64(structure.dtype.size), builder.bitcast(memory, I64.as_pointer()))
        return builder.bitcast(memory, context.get_value_type(structure.dtype))

    return structure.dtype(structure), emit


@intrinsic
def address_of(_, record):
    return types.int64(record), lambda context, builder, signature, arguments: builder.ptrtoint(arguments[0], I64)


@intrinsic(prefer_literal=True)
def text(_, text):
    def emit(context, builder, signature, arguments):
        return builder.ptrtoint(context.insert_const_string(builder.module, text.literal_value), I64)

    return types.int64(text), emit


@intrinsic
def fetch_add(_, address, step):
    def emit(context, builder, signature, arguments):
        return builder.atomic_rmw("add", builder.inttoptr(arguments[0], I64.as_pointer()), arguments[1], "seq_cst")

    return types.int64(types.int64, types.int64), emit


@intrinsic
def call(_, function, words):
    def emit(context, builder, signature, arguments):
        pointer = builder.inttoptr(arguments[0], ir.FunctionType(I64, [I64] * len(words)).as_pointer())
        return builder.call(pointer, cgutils.unpack_tuple(builder, arguments[1]))

    return types.int64(types.int64, words), emit
