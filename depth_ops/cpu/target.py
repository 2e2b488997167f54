"""The processor that kernels are compiled for, and how. No other file knows which it is."""

import platform
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core import codegen

FEATURES = (numba.config.CPU_FEATURES or codegen.get_host_cpu_features()).split(",")
if platform.machine() in ("aarch64", "arm64"):  # They all have it, but not every system says so.
    FEATURES.append("+neon")
HAS_BFLOAT16 = "+avx512bf16" in FEATURES

# As many sums as fit in the registers, beside one row of weights and a factor. The last serves 16 registers of 4 lanes.
_SHAPES = {"+avx512f": (8, 32), "+avx": (6, 16), "+neon": (6, 16)}
ROWS, LANES = next((size for feature, size in _SHAPES.items() if feature in FEATURES), (6, 8))
HALF, HALF_ROWS = LANES // 2, 8  # For the last few channels. Eight sums hide the latency of an `fma`.


def routine(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles a function for kernels to call: once for each set of types, and not again for each constant."""
    compiled = numba.njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: resolve(tuple(map(types.unliteral, kinds)), named)
    return compiled


def leaf(function: Callable[..., Any]) -> Any:
    """A `routine` that allocates nothing, and so need not count references to its arrays."""
    return routine(function, _nrt=False)
