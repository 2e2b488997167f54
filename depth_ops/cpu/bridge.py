"""Runs a Numba function inside `jax.jit`, on XLA's own threads.

A kernel is `task(item, *arrays, *results, plan)`. It computes one of a call's items, each a part of the results that
no other touches. The arrays are float32, annotated with their axes, and the plan is a named tuple of integers.
"""

import ctypes
import functools
import hashlib
import inspect
import itertools
import logging
import math
import pkgutil
import threading
from pathlib import Path
from typing import Any

import jax
import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core import event
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from depth_ops.cpu import ffi, planning, threads
from depth_ops.cpu.pointers import address_of, c_function, call, element, invoke, new_request, read, text
from depth_ops.cpu.target import FEATURES, leaf
from depth_ops.cpu.tiles import F32, I32, I64

_registering = threading.Lock()
register_jitable(ffi.state_version)


def launch(task: Any, *arrays: Any, out: Any, plan: tuple[int, ...], items: int) -> Any:
    """An array of shape `out`, or a list of them for a list of shapes, once `task` has computed every item."""
    with _registering:
        target = _register(f"{task.__module__}:{task.__name__}")
    # Arrays travel flat, beside their shapes. Otherwise XLA would copy some to move an axis of length 1.
    shapes = out if isinstance(out, list) else [out]
    sides = [side for shape in (*(x.shape for x in arrays), *shapes) for side in shape]
    numbers = np.array([items, min(items, planning.cores()), *sides, *plan], np.int32)
    run = jax.ffi.ffi_call(target, [jax.ShapeDtypeStruct((math.prod(shape),), np.float32) for shape in shapes])
    flat = run(numbers, *(x.astype(np.float32).ravel() for x in arrays))
    results = [x.reshape(shape) for x, shape in zip(flat, shapes, strict=True)]
    return results if isinstance(out, list) else results[0]


def total(parts: jax.Array) -> jax.Array:
    """The sum of the items' parts. XLA's own reduction is slow over a few large ones."""
    return functools.reduce(jax.lax.add, jax.numpy.unstack(parts)) if len(parts) <= 8 else parts.sum(0)


@functools.cache
def _register(name: str) -> str:
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(handler(name).address)), platform="cpu")
    return name


@functools.cache
def handler(name: str) -> Any:
    """The C function that XLA calls for the task `name`. It is compiled once, then read from disk."""

    def handle(frame: int) -> int:
        return _handle(frame, _entry(name))

    # Numba names its cache files after the function, does not watch the files that it calls into, and can mix up the
    # entries of one file if two processes add to it at once. So every variant gets a name of its own.
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    variant = repr((name, sources, FEATURES, binding.get_host_cpu_name(), numba.config.CPU_NAME))
    handle.__qualname__ = f"kernel_{hashlib.sha256(variant.encode()).hexdigest()[:16]}"
    with event.install_listener("numba:compile", _Notice()):
        try:
            return numba.cfunc("int64(int64)", cache=True)(handle)
        except (OSError, RuntimeError):  # There is nowhere to keep it.
            return numba.cfunc("int64(int64)")(handle)


class _Notice(event.Listener):
    @staticmethod
    @functools.cache
    def announce() -> None:
        logging.getLogger("depth_ops").info("Compiling kernels for this processor, which takes some seconds, once.")

    def on_start(self, _: Any) -> None:
        self.announce()

    def on_end(self, _: Any) -> None:
        pass


@leaf
def _handle(address: int, task: int) -> int:
    """Gives XLA an error, or null."""
    frame = ffi.at(address, ffi.CallFrame)
    if frame.extension_start:
        ffi.state_version(frame)
        return 0
    numbers = _data(address, 0)
    if threads.run(address, task, read(numbers, 0, np.int32), read(numbers, 1, np.int32)):
        return 0
    request = new_request(ffi.Error_Create_Args)
    request.errc, request.message = ffi.RESOURCE_EXHAUSTED, text("A CPU kernel ran out of memory.")
    return call(ffi.at(frame.api, ffi.Api).XLA_FFI_Error_Create, (address_of(request),))


@leaf
def _data(address: int, index: int) -> int:
    """Of one of a call frame's buffers. The results follow the arguments."""
    frame = ffi.at(address, ffi.CallFrame)
    table, index = (frame.args.args, index) if index < frame.args.size else (frame.rets.rets, index - frame.args.size)
    return ffi.at(read(table, index, np.int64), ffi.Buffer).data


@intrinsic(prefer_literal=True)
def _entry(_, name):
    """The address of `failed = f(frame, item)`, which calls the task `name` on the frame's buffers."""
    task = pkgutil.resolve_name(name.literal_value)
    _, *arrays, plan = (parameter.annotation for parameter in inspect.signature(task.py_func).parameters.values())
    arrays = [types.Array(types.float32, len(array.dims), "C") for array in arrays]
    plan = types.NamedUniTuple(types.int64, len(plan._fields), plan)

    def body(context, builder, frame, item):
        def data(index):
            return invoke(context, builder, _data, (types.int64,) * 2, [frame, I64(index)])[1]

        def take(count):
            return [builder.sext(element(builder, numbers, I32, I64(next(places))), I64) for _ in range(count)]

        def array(index, kind):
            result, shape = context.make_array(kind)(context, builder), take(kind.ndim)
            strides = list(itertools.accumulate(shape[:0:-1], builder.mul, initial=I64(4)))[::-1]
            floats = builder.inttoptr(data(index), F32.as_pointer())
            return populate_array(result, floats, shape, strides, I64(4), meminfo=None)._getvalue()

        numbers, places = data(0), itertools.count(2)
        values = [item, *(array(i, kind) for i, kind in enumerate(arrays, 1))]
        values.append(context.make_tuple(builder, plan, take(len(plan))))
        return invoke(context, builder, task, (types.int64, *arrays, plan), values)[0]

    return types.int64(name), lambda context, builder, *_: c_function(context, builder, body, 2)
