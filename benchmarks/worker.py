"""One contender in a process of its own, so that frameworks share neither memory pools nor threads."""

import os
import resource
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.cases import Job
from depth_jax.cli import process

OURS, FUSED, ONNX, OPENVINO = "depth-jax", "fused", "onnxruntime", "openvino"


def serve(parent: Connection, form: str, device: str) -> None:
    """Sends its answer and compile time when ready, then the milliseconds per call for each count it is sent,
    and after a count of 0, its peak memory in GB. Sent a folder, ours writes a profile there."""
    process.set_up()  # As the command does. PyTorch gains from its allocator too.
    job: Job = parent.recv()
    start = time.perf_counter()
    if form in (OURS, FUSED):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        from benchmarks import ours

        contender = ours.prepare(job, "fused" if form == FUSED else job.path)  # type: ignore[arg-type]
    else:
        from benchmarks import peer

        contender = peer.prepare(job, form, device)
    parent.send((contender.answer, time.perf_counter() - start))
    while calls := parent.recv():
        if isinstance(calls, Path):
            with sys.modules["jax"].profiler.trace(calls):
                contender.wait([contender.call() for _ in range(3)])
            continue
        contender.wait(contender.call())  # Takes back the caches and the memory that the last contender had.
        start = time.perf_counter()
        for _ in range(calls):
            result = contender.call()
        contender.wait(result)
        parent.send(1e3 * (time.perf_counter() - start) / calls)
    if device == "cpu":
        parent.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
    elif form in (OURS, FUSED):
        parent.send(sys.modules["jax"].devices()[0].memory_stats()["peak_bytes_in_use"] / 1e9)
    else:
        parent.send(sys.modules["torch"].cuda.max_memory_allocated() / 1e9)
