"""Every CPU kernel against the plain path, on seeded odd shapes, between pages that no access survives.

A process has one tile shape, and a stray access ends it. So each shape runs this file in a process of its own, which
plays XLA's part: it builds the call frames, and lends Python's threads.
"""

import collections
import contextlib
import ctypes
import dataclasses
import functools
import math
import mmap
import os
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest

SEEDS = int(os.environ.get("DEPTH_JAX_TEST_SEEDS", "3"))
PAGE, NO_ACCESS = mmap.PAGESIZE, 0
libc = ctypes.CDLL(None)
libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


@pytest.mark.parametrize("tiles", ["+avx512f", "+avx"])  # NEON's tiles are AVX2's.
def test_kernels_agree_with_the_plain_path_and_stay_inside_their_buffers(tiles, tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "XLA_FLAGS": "--xla_backend_optimization_level=0"}
    result = subprocess.run(
        [sys.executable, "-Xfaulthandler", __file__, tiles], env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-300:] + result.stderr[-3000:]


def fenced(count, at_end):
    """NaNs, with a forbidden page just after them or just before."""
    pages = -(-4 * count // PAGE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * PAGE), np.float32)
    for page in (0, pages + 1):
        assert libc.mprotect(memory.ctypes.data + page * PAGE, PAGE, NO_ACCESS) == 0
    start = (pages + 1) * PAGE // 4 - count if at_end else PAGE // 4
    memory[start : start + count] = np.nan
    return memory[start : start + count]


class FakeXLA:
    """Stands for `jax.ffi.ffi_call`, and for `tiles.scratch`."""

    def __init__(self):
        self.calls, self.alive, self.helpers = collections.Counter(), [], []
        self.at_end = self.has_pool = self.has_memory = True
        function = functools.partial(ctypes.CFUNCTYPE, ctypes.c_int64)
        self.functions = [function(ctypes.c_int64)(f) for f in (self.allocate, self.schedule, self.make_error)]
        self.addresses = [ctypes.cast(f, ctypes.c_void_p).value for f in self.functions]

    def allocate(self, count):
        self.alive.append(floats := fenced(count, self.at_end))
        return floats.ctypes.data * self.has_memory

    def schedule(self, address):
        if not self.has_pool:
            return 1
        request = ffi.at(address, ffi.ThreadPool_Schedule_Args)
        task = ctypes.CFUNCTYPE(None, ctypes.c_int64)(int(request.task))
        # Some helpers come only after the call has returned.
        self.helpers.append(threading.Timer(0.002 * (len(self.helpers) % 3), task, [int(request["data"])]))
        self.helpers[-1].start()
        return 0

    def make_error(self, address):
        return 1

    def place(self, kind, *rows, **fields):
        self.alive.append(array := np.array(rows, kind) if rows else np.zeros(1, kind))
        for name, value in fields.items():
            functools.reduce(lambda x, part: x[part], name.split("__"), array)[:] = value
        return array.ctypes.data

    def __call__(self, name, results):
        def call(numbers, *arrays):
            buffers = [fenced(x.size, self.at_end) for x in (*arrays, *results)]
            for buffer, x in zip(buffers, arrays, strict=False):
                buffer[:] = x
            places = [self.place(ffi.Buffer, data=x.ctypes.data) for x in (numbers, *buffers)]
            inputs, outputs = places[: -len(results)], places[-len(results) :]
            _, schedule, error = self.addresses
            api = self.place(
                ffi.Api, XLA_FFI_ThreadPool_Schedule=schedule, XLA_FFI_Error_Create=error, XLA_FFI_Error_Destroy=error
            )
            tables = {"args__args": self.place(np.int64, *inputs), "rets__rets": self.place(np.int64, *outputs)}
            if bridge.handler(name).ctypes(self.place(ffi.CallFrame, api=api, args__size=len(inputs), **tables)):
                raise MemoryError
            while self.helpers:
                self.helpers.pop().join()
            for buffer, x in zip(buffers, arrays, strict=False):
                np.testing.assert_array_equal(buffer, x)
            self.alive.clear()
            self.calls[name] += 1
            return [jax.numpy.array(x) for x in buffers[len(arrays) :]]

        return call


def cases(rng):
    """Each is a function of a path, and its arguments."""

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    def number(most):
        return int(rng.integers(1, most + 1))

    def layer(taps, inputs, outputs, stride=1, activations=(depth_ops.identity, jax.nn.relu, jax.nn.relu6)):
        kernel = 3 * normal(*taps, inputs, outputs) / math.sqrt(math.prod(taps) * inputs)
        return Layer(kernel, normal(outputs), None, stride, rng.choice(activations))

    def chain(x, *layers):
        shape = functools.reduce(lambda shape, layer: layer.output_shape(shape), layers, x.shape)
        residual = normal(*shape) if number(2) > 1 else None
        return lambda x, layers, kernels: depth_ops.chain(x, layers, residual=residual, kernels=kernels)[0], x, layers

    size, channels, stride, space = 2 * number(4) - 1, number(40), number(3), (number(3), number(17), number(17))
    yield chain(normal(*space, channels), layer((size, size), channels, number(70), stride))
    yield chain(normal(*space, deep := number(900)), layer((1, 1), deep, number(40), 1, [depth_ops.gelu, jax.nn.relu]))

    size, wide = 2 * number(2) + 1, 11 + number(100)  # Large enough for Winograd's form.
    yield chain(normal(number(2), 12 + number(9), 8 + number(30), wide), layer((size, size), wide, 7 + number(60)))
    yield chain(normal(*space, number(7), narrow := number(14)), layer((size,) * 3, narrow, number(20)))

    size, hidden = 2 * number(4) - 1, 1 + number(500)
    rest = layer((size, size), 1, hidden, stride), layer((1, 1), hidden, number(50))
    yield chain(normal(*space, channels), layer((1, 1), channels, hidden), *rest)
    x = depth_ops.Joined(tuple(normal(*space, 1 + number(45)) for _ in range(number(4))))
    yield chain(x, layer((size, size), 1, x.shape[-1], stride), layer((1, 1), x.shape[-1], number(50)))

    batch, heads, width, keys = number(2), number(3), number(70), number(90)
    queries = 3 * normal(batch, number(90), heads, width)
    yield depth_ops.attend, queries, normal(batch, keys, heads, width), normal(batch, keys, heads, width)
    yield (
        functools.partial(depth_ops.layer_norm, epsilon=0.1),
        1 + normal(*space, hidden),
        normal(hidden),
        normal(hidden),
    )
    batch, rows, columns = space
    halves = 3 * normal(batch, rows, columns, size, channels), 3 * normal(batch, rows, size, columns, channels)
    yield functools.partial(depth_ops.exp_of_sum, cap=1.0), *halves

    def with_gradients(function, *arguments):
        def run(*arguments, kernels):
            output, pull = jax.vjp(functools.partial(function, kernels=kernels), *arguments)
            return output, pull(np.sin(np.arange(output.size, dtype=np.float32)).reshape(output.shape))

        return run, *arguments

    def training(x, *layers):
        return with_gradients(*chain(x, *(dataclasses.replace(x, scale=2 + x.bias**2) for x in layers)))

    size, stride, few = 2 * number(3) + 1, number(2), 1 + number(4)
    space, hidden = (1 + number(2), 2 * (4 + number(4)), 2 * (4 + number(5))), 4 * few + number(50)
    rest = layer((size, size), 1, hidden, stride), layer((1, 1), hidden, number(40))
    yield training(normal(*space, few), layer((1, 1), few, hidden), *rest)
    yield training(normal(*space, hidden), *rest)
    yield training(normal(2, 3, 2 + number(3), deep := 130 + number(400)), layer((1, 1), deep, 130 + number(200)))
    yield training(normal(*space, few), layer((size, size), few, number(40), stride))
    yield training(normal(4, 13 + number(6), 16, wide := 12 + number(60)), layer((3, 3), wide, 16 * number(2)))
    yield training(normal(2, 9, 5 + number(6), 8, 3), layer((5, 5, 5), 3, 8, 1, [depth_ops.identity]))
    yield with_gradients(
        depth_ops.attend, queries, normal(len(queries), keys, heads, width), normal(len(queries), keys, heads, width)
    )


def on_cpu(forms, *arguments):
    results = jax.tree.leaves(forms.cpu(*(x.value if isinstance(x, Static) else x for x in arguments)))
    return tuple(results) if len(results) > 1 else results[0]


@contextlib.contextmanager
def on_kernels(xla, threads, cache):
    with contextlib.ExitStack() as stack:
        for module in [module for name, module in sys.modules.items() if name.startswith("depth_ops.")]:
            if getattr(module, "dispatch", None) is dispatch:
                stack.enter_context(mock.patch.object(module, "dispatch", on_cpu))
        stack.enter_context(mock.patch.multiple(planning, cores=lambda: threads, CACHE=cache, ITEM=0))
        stack.enter_context(mock.patch.object(jax.ffi, "ffi_call", xla))
        yield


def check(xla):
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        for index, (function, *arguments) in enumerate(cases(rng)):
            print(f"seed {seed}, case {index}", flush=True)
            expected = jax.jit(functools.partial(function, kernels="plain"))(*arguments)
            for xla.at_end in (True, False):
                xla.has_pool = rng.random() > 0.1
                with on_kernels(xla, int(rng.choice([1, 2, 3, 5, 16])), int(rng.choice([2_000, 100_000]))):
                    found = function(*arguments, kernels="auto")
                # Winograd's form, on 5x5 taps, is the one that needs this much room.
                for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
                    np.testing.assert_allclose(ours, theirs, atol=2e-4 * max(abs(theirs).max(), 1), strict=True)
    assert len(xla.calls) == 18 and min(xla.calls.values()) >= SEEDS, xla.calls

    xla.has_memory = False
    with on_kernels(xla, 2, 100_000), pytest.raises(MemoryError):
        depth_ops.attend(*[np.ones((1, 5, 2, 8), np.float32)] * 3)


if __name__ == "__main__":
    import jax
    import numba
    from numba.extending import intrinsic

    import depth_ops
    from depth_ops import Layer
    from depth_ops.cpu import backend, ffi, planning  # noqa: F401
    from depth_ops.dispatch import Static, dispatch

    sys.unraisablehook = lambda error: (sys.__unraisablehook__(error), os._exit(1))  # Such as in a callback.
    numba.njit(lambda: 0)()  # Numba now knows the real processor, for which LLVM can build a tile of any shape.
    with mock.patch("numba.core.codegen.get_host_cpu_features", lambda: sys.argv[1]):
        from depth_ops.cpu import pointers, target, tiles

    xla, floats = FakeXLA(), numba.types.CPointer(numba.float32)
    allocate = xla.addresses[0]

    @intrinsic
    def as_floats(_, address):
        return floats(address), lambda context, builder, _, x: builder.inttoptr(x[0], context.get_value_type(floats))

    @target.routine
    def scratch(size):
        address = pointers.call(allocate, (size,))
        if not address:
            raise MemoryError
        return numba.carray(as_floats(address), size)

    tiles.scratch = scratch
    from depth_ops.cpu import bridge

    assert {"+avx512f": 32, "+avx": 16}[sys.argv[1]] == target.LANES
    check(xla)
