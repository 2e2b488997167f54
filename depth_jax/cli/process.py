"""The command owns its process, and sets it up here. The library changes nothing global."""

import ctypes
import gc
import os
import platform
import signal
import sys
from pathlib import Path

# On a CPU, XLA allocates a computation's whole workspace afresh for each call. glibc returns a large one to the system
# each time, so every page faults on every call. With this setting they fault 2 MB at a time.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


def environment() -> dict[str, str]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "depth-jax" / "compiled"
    compiled = {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(2 << 30),  # Past this, what was used longest ago is deleted.
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
        "JAX_REMOVE_CUSTOM_PARTITIONING_PTR_FROM_CACHE_KEY": "true",  # Or cuDNN's attention would never be found.
    }
    return {"OPENCV_LOG_LEVEL": "ERROR"} | ({} if "JAX_COMPILATION_CACHE_DIR" in os.environ else compiled)


def set_up() -> None:
    """Before JAX is imported. A user's own settings are left alone."""
    if platform.libc_ver()[0] == "glibc":
        # glibc reads its tunables only as a process starts. A program that merely calls the command is not run again.
        launcher = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
        is_ours = launcher == ["-m", "depth_jax"] or [Path(x).name for x in launcher] == ["depth-jax"]
        if is_ours and "GLIBC_TUNABLES" not in os.environ:
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | HUGE_PAGES)
        if not any(name.startswith("MALLOC_") for name in os.environ):
            for option, megabytes in {M_MMAP_THRESHOLD: 32, M_TOP_PAD: 64, M_TRIM_THRESHOLD: 128}.items():
                ctypes.CDLL(None).mallopt(option, megabytes << 20)
    os.environ.update(environment() | dict(os.environ))
    # Importing and tracing make a million objects that last. Searching them for cycles, as they are made and again
    # at exit, would be a sixth of a short run.
    gc.set_threshold(100_000)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that drafts are cleared away.

    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None  # It is below what phones now take, and `io.images` has a limit of its own.
