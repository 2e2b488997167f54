"""The library leaves its host's process alone. Only the command sets one up."""

import os
import subprocess
import sys

UNTOUCHED = """
import ctypes, os, sys, warnings
import jax, numpy as np
from PIL import Image

def heap_is_padded():  # The command's allocator would take 64 MB from the system at once.
    libc = ctypes.CDLL(None)
    libc.sbrk.restype = libc.malloc.restype = ctypes.c_size_t
    ends = [(libc.malloc(100_000), libc.sbrk(0))[1] for _ in range(1500)]
    return np.diff(ends).max() > 30e6

def state():
    return dict(os.environ), dict(jax.config.values), Image.MAX_IMAGE_PIXELS, list(sys.path), heap_is_padded()

sys.addaudithook(lambda event, _: os._exit(3) if event in ("socket.connect", "socket.getaddrinfo") else None)
before = state()
import depth_jax
predictor = depth_jax.Predictor.load("indoor-tiny")
predictor([np.zeros((48, 64, 3), np.uint8)] * 2, refine=True)
assert state() == before
depth_jax.train, depth_jax.export, depth_jax.evaluate("indoor-tiny", "generated-rooms:6")
assert state()[1:] == before[1:]

from depth_jax.cli import process
process.set_up()
assert all(a != b for a, b in zip(before, state()) if isinstance(a, int)) and "OPENCV_LOG_LEVEL" in os.environ
"""


def python(*args):
    ours = ("GLIBC_TUNABLES", "OPENCV_LOG_LEVEL", "JAX_COMP", "MALLOC_")
    env = {name: x for name, x in os.environ.items() if not name.startswith(ours)}
    result = subprocess.run([sys.executable, *args], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_importing_and_predicting_change_nothing_global_and_open_no_connection():
    python("-c", UNTOUCHED)


def test_a_program_that_runs_the_command_runs_once(tmp_path):
    host = "import runpy, sys; print('once', flush=True); sys.argv[1:] = ['--help']; runpy.run_module('depth_jax')"
    (tmp_path / "host.py").write_text(host)
    assert python(tmp_path / "host.py").count("once") == 1


def test_the_command_itself_gets_huge_pages_and_a_cache(tmp_path):
    (tmp_path / "show.py").write_text(
        "import os, jax; print(os.environ['GLIBC_TUNABLES'], jax.config.jax_compilation_cache_dir)"
    )
    out = python("-m", "depth_jax", "summary", "--plugin", tmp_path / "show.py")
    assert "hugetlb=1" in out and "depth-jax/compiled" in out
