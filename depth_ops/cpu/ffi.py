"""The parts of XLA's foreign function interface that the bridge uses, under their names in `xla/ffi/api/c_api.h`.

That header promises to move no field within a major version. A structure here ends at the last field that we need.
"""

import contextlib
import ctypes
import functools
import logging
import os
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

HEADER = Path(jaxlib.__path__[0]) / "include/xla/ffi/api/c_api.h"
MAJOR, MINOR = 0, 3

POINTER = SIZE = np.int64
ENUM = np.int32
RESOURCE_EXHAUSTED = 8


def structure(**fields: object) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


def _extensible(**fields: object) -> np.dtype:
    return structure(struct_size=SIZE, extension_start=POINTER, **fields)


Api_Version = _extensible(major_version=np.int32, minor_version=np.int32)
Metadata = structure(struct_size=SIZE, api_version=Api_Version)
Metadata_Extension = structure(extension_base=structure(struct_size=SIZE, type=ENUM, next=POINTER), metadata=POINTER)
Buffer = _extensible(dtype=ENUM, data=POINTER)
Args = _extensible(size=np.int64, types=POINTER, args=POINTER)
Rets = _extensible(size=np.int64, types=POINTER, rets=POINTER)
CallFrame = _extensible(api=POINTER, ctx=POINTER, stage=ENUM, args=Args, rets=Rets)
Error_Create_Args = _extensible(message=POINTER, errc=ENUM)
Error_Destroy_Args = _extensible(error=POINTER)
ThreadPool_Schedule_Args = _extensible(ctx=POINTER, task=POINTER, data=POINTER)

Api = _extensible(
    api_version=Api_Version,
    internal_api=POINTER,
    XLA_FFI_Error_Create=POINTER,
    _unused=POINTER,
    XLA_FFI_Error_Destroy=POINTER,
    _also_unused=(POINTER, 8),
    XLA_FFI_ThreadPool_Schedule=POINTER,
)


def at(address: int, kind: np.dtype) -> Any:
    """The structure at `address`. Compiled code has the same function."""
    return np.ctypeslib.as_array((ctypes.c_uint8 * kind.itemsize).from_address(int(address))).view(kind, np.recarray)[0]


def state_version(frame: Any) -> None:
    """Answers the call in which XLA asks a handler which version it speaks."""
    version = at(at(frame.extension_start, Metadata_Extension).metadata, Metadata).api_version
    version["major_version"], version["minor_version"] = MAJOR, MINOR


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
def _probe(frame: int) -> None:
    state_version(at(frame, CallFrame))


@functools.cache
def is_known() -> bool:
    """Whether jaxlib's header has our major version, and XLA still takes a handler of our minor one."""
    if os.name == "posix" and HEADER.exists() and f"#define XLA_FFI_API_MAJOR {MAJOR}\n" in HEADER.read_text():
        with contextlib.suppress(RuntimeError):
            jax.ffi.register_ffi_target(f"depth_ops_probe_{MAJOR}_{MINOR}", jax.ffi.pycapsule(_probe), platform="cpu")
            return True
    logging.getLogger("depth_ops").warning(
        f"The CPU kernels do not know the interface of jaxlib {jaxlib.__version__}, so XLA's slower forms will run."
    )
    return False
