"""Runs a Numba function inside `jax.jit`, on XLA's own threads.

A kernel is `task(item, *arrays, out, plan)`. It computes one of a call's items, each a part of `out` that no other
touches. The arrays are float32, annotated with their axes, and the plan is a named tuple of integers.
"""

import ctypes
import functools
import hashlib
import inspect
import itertools
import math
import pkgutil
import threading
from pathlib import Path
from typing import Any

import jax
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable
from numba.np.arrayobj import populate_array

from depth_ops.cpu import ffi, planning
from depth_ops.cpu.tiles import F32, I32, I64, leaf

_registering = threading.Lock()


def launch(task: Any, *arrays: jax.Array, out: tuple[int, ...], plan: tuple[int, ...], items: int) -> jax.Array:
    """An array of shape `out`, once `task` has computed every item."""
    with _registering:
        target = _register(f"{task.__module__}:{task.__name__}")
    # Arrays travel flat, beside their shapes. Otherwise XLA would copy some to move an axis of length 1.
    sides = [side for shape in (*(x.shape for x in arrays), out) for side in shape]
    numbers = np.array([items, min(items, planning.cores()), *sides, *plan], np.int32)
    call = jax.ffi.ffi_call(target, jax.ShapeDtypeStruct((math.prod(out),), np.float32))
    return call(numbers, *(x.ravel() for x in arrays)).reshape(out)


@functools.cache
def _register(name: str) -> str:
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(handler(name).address)), platform="cpu")
    return name


@functools.cache
def handler(name: str) -> Any:
    """The C function that XLA calls for the task `name`. It is compiled once for this processor, then read from disk."""
    sources = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()

    def handle(frame: int) -> int:
        _ = sources  # Numba's cache watches this file and this closure, but not the files that it calls into.
        return _handle(frame, _entry(name))

    try:
        return numba.cfunc("int64(int64)", cache=True)(handle)
    except (OSError, RuntimeError):  # There is nowhere to keep it.
        return numba.cfunc("int64(int64)")(handle)


# Sharing a call's items among threads.

Job = ffi.structure(
    frame=ffi.POINTER,
    task=ffi.POINTER,
    items=np.int64,
    threads=np.int64,
    arrived=np.int64,
    done=np.int64,
    failed=np.int64,
    holders=np.int64,  # The last to let go frees it, since a helper may start after the call has returned.
    schedule=ffi.ThreadPool_Schedule_Args,
    destroy=ffi.Error_Destroy_Args,
)
ARRIVED, DONE, HOLDERS = (Job.fields[name][1] for name in ("arrived", "done", "holders"))  # type: ignore[index]
JOB_BYTES, SCHEDULE_BYTES = Job.itemsize, ffi.ThreadPool_Schedule_Args.itemsize
LINE = 64  # Bytes. Each thread's count of items taken follows the job, in a cache line of its own.

calloc = types.ExternalFunction("calloc", types.int64(types.int64, types.int64))
free = types.ExternalFunction("free", types.void(types.int64))
sched_yield = types.ExternalFunction("sched_yield", types.int32())


@leaf
def _handle(address: int, task: int) -> int:
    frame = ffi.at(address, ffi.CallFrame)
    if frame.extension_start:
        ffi.state_version(frame)
        return 0
    api, numbers = ffi.at(frame.api, ffi.Api), _data(address, np.int64(0))
    items, threads = _read(numbers, 0, np.int32), _read(numbers, 1, np.int32)
    memory = calloc(JOB_BYTES + LINE * (threads + 1), 1)
    if not memory:
        return _out_of_memory(api)
    job = ffi.at(memory, Job)
    job.frame, job.task, job.items, job.threads, job.holders = address, task, items, threads, threads
    job.schedule.struct_size, job.schedule.ctx = SCHEDULE_BYTES, frame.ctx
    job.schedule.task, job.schedule.data = _helper(), memory
    for _ in range(threads - 1):
        error = _call(api.XLA_FFI_ThreadPool_Schedule, (_address(job.schedule),))
        if error:  # XLA runs without a pool.
            job.destroy.struct_size, job.destroy.error = SCHEDULE_BYTES, error
            _call(api.XLA_FFI_Error_Destroy, (_address(job.destroy),))
            _release(memory)
    _work(memory, 0)
    failed = job.failed
    _release(memory)
    return _out_of_memory(api) if failed else 0


@leaf
def _help(memory: int) -> None:
    _work(memory, 1 + _fetch_add(memory + ARRIVED, 1))
    _release(memory)


@leaf
def _work(memory: int, thread: int) -> None:
    """Takes this thread's own run of items, whose inputs it probably wrote, then whatever the others have left."""
    job, done = ffi.at(memory, Job), 0
    for turn in range(job.threads):
        run = (thread + turn) % job.threads
        first, stop = run * job.items // job.threads, (run + 1) * job.items // job.threads
        for _ in range(first, stop):
            item = first + _fetch_add(memory + JOB_BYTES + LINE * (run + 1), 1)
            if item >= stop:
                break
            if _call(job.task, (job.frame, item)):
                job.failed = 1
            done += 1
    _fetch_add(memory + DONE, done)
    while _fetch_add(memory + DONE, 0) < job.items:  # A helper waits too: asleep, it would be late for the next call.
        sched_yield()


@leaf
def _release(memory: int) -> None:
    if _fetch_add(memory + HOLDERS, -1) == 1:
        free(memory)


@leaf
def _out_of_memory(api: Any) -> int:
    request = _local(ffi.Error_Create_Args)
    request.struct_size, request.errc = SCHEDULE_BYTES, ffi.RESOURCE_EXHAUSTED
    request.message = _text("A CPU kernel ran out of memory.")
    return _call(api.XLA_FFI_Error_Create, (_address(request),))


@leaf
def _data(address: int, index: int) -> int:
    """Of one of a call frame's buffers. The result follows the arguments."""
    frame = ffi.at(address, ffi.CallFrame)
    table, index = (frame.args.args, index) if index < frame.args.size else (frame.rets.rets, 0)
    return ffi.at(_read(table, index, np.int64), ffi.Buffer).data


# C's pointers, which Numba lacks. They are integers here.


@intrinsic(prefer_literal=True)
def _entry(_, name):
    """The address of `failed = f(frame, item)`, which calls the task `name` on the frame's buffers."""
    task = pkgutil.resolve_name(name.literal_value)
    _, *arrays, plan = (parameter.annotation for parameter in inspect.signature(task.py_func).parameters.values())
    arrays = [types.Array(types.float32, len(array.dims), "C") for array in arrays]
    plan = types.NamedUniTuple(types.int64, len(plan._fields), plan)

    def body(context, builder, frame, item):
        def data(index):
            return _invoke(context, builder, _data, (types.int64,) * 2, [frame, I64(index)])[1]

        def take(count):
            return [builder.sext(_element(builder, numbers, I32, I64(next(places))), I64) for _ in range(count)]

        def array(index, kind):
            result, shape = context.make_array(kind)(context, builder), take(kind.ndim)
            strides = list(itertools.accumulate(shape[:0:-1], builder.mul, initial=I64(4)))[::-1]
            floats = builder.inttoptr(data(index), F32.as_pointer())
            return populate_array(result, floats, shape, strides, I64(4), meminfo=None)._getvalue()

        numbers, places = data(0), itertools.count(2)
        values = [item, *(array(i, kind) for i, kind in enumerate(arrays, 1))]
        values.append(context.make_tuple(builder, plan, take(len(plan))))
        return _invoke(context, builder, task, (types.int64, *arrays, plan), values)[0]

    return types.int64(name), lambda context, builder, *_: _c_function(context, builder, body, 2)


@intrinsic
def _helper(_):
    def body(context, builder, memory):
        return _invoke(context, builder, _help, (types.int64,), [memory])[0]

    return types.int64(), lambda context, builder, *_: _c_function(context, builder, body, 1)


def _c_function(context: Any, builder: ir.IRBuilder, body: Any, arity: int) -> ir.Value:
    kind = ir.FunctionType(I64, [I64] * arity)
    function = ir.Function(builder.module, kind, builder.module.get_unique_name("entry"))
    function.linkage, inner = "internal", ir.IRBuilder(function.append_basic_block())
    inner.ret(body(context, inner, *function.args))
    return builder.ptrtoint(function, I64)


def _invoke(context: Any, builder: ir.IRBuilder, function: Any, kinds: tuple[Any, ...], values: list[Any]) -> Any:
    """Calls a Numba function. It gives whether that raised, and its result."""
    function.compile(kinds)
    compiled = function.overloads[kinds]
    context.add_linking_libs([compiled.library])
    status, result = context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, values)
    return builder.zext(status.is_error, I64), result


def _element(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type, index: ir.Value) -> ir.Value:
    return builder.load(builder.gep(builder.inttoptr(address, kind.as_pointer()), [index]))


@intrinsic
def _read(_, address, index, dtype):
    def emit(context, builder, signature, arguments):
        return _element(builder, arguments[0], context.get_value_type(dtype.dtype), arguments[1])

    return dtype.dtype(types.int64, types.int64, dtype), emit


@intrinsic
def _at(_, address, structure):
    def emit(context, builder, signature, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(structure.dtype))

    return structure.dtype(types.int64, structure), emit


overload(ffi.at)(lambda address, kind: lambda address, kind: _at(address, kind))
register_jitable(ffi.state_version)


@intrinsic
def _local(_, structure):
    def emit(context, builder, signature, arguments):
        memory = cgutils.alloca_once(builder, ir.ArrayType(I64, structure.dtype.size // 8), zfill=True)
        return builder.bitcast(memory, context.get_value_type(structure.dtype))

    return structure.dtype(structure), emit


@intrinsic
def _address(_, record):
    return types.int64(record), lambda context, builder, signature, arguments: builder.ptrtoint(arguments[0], I64)


@intrinsic(prefer_literal=True)
def _text(_, text):
    def emit(context, builder, signature, arguments):
        return builder.ptrtoint(context.insert_const_string(builder.module, text.literal_value), I64)

    return types.int64(text), emit


@intrinsic
def _fetch_add(_, address, step):
    def emit(context, builder, signature, arguments):
        return builder.atomic_rmw("add", builder.inttoptr(arguments[0], I64.as_pointer()), arguments[1], "seq_cst")

    return types.int64(types.int64, types.int64), emit


@intrinsic
def _call(_, function, words):
    def emit(context, builder, signature, arguments):
        pointer = builder.inttoptr(arguments[0], ir.FunctionType(I64, [I64] * len(words)).as_pointer())
        return builder.call(pointer, cgutils.unpack_tuple(builder, arguments[1]))

    return types.int64(types.int64, words), emit
