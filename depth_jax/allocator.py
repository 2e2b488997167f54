"""Makes page faults rare under glibc.

On a CPU, XLA allocates a computation's whole workspace afresh for each call. By default glibc returns it to the system
each time, so every page faults on every call, which can be nearly half of the time.
"""

import ctypes
import os
import platform
import sys

HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


def keep_small_blocks() -> None:
    """Blocks of up to 32 MB are reused. A user's own tuning is left alone."""
    if _is_glibc() and not any(name.startswith("MALLOC_") for name in os.environ):
        for option, megabytes in {M_MMAP_THRESHOLD: 32, M_TOP_PAD: 64, M_TRIM_THRESHOLD: 128}.items():
            ctypes.CDLL(None).mallopt(option, megabytes << 20)


def restart_with_huge_pages() -> None:
    """Larger blocks then fault 2 MB at a time. glibc reads this setting only as a process starts."""
    if _is_glibc() and "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | HUGE_PAGES)


def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
