"""One contender in a process of its own, so that frameworks share neither memory pools nor threads."""

import os
import time
from multiprocessing.connection import Connection

from benchmarks.cases import Job

OURS = "depth-jax"


def serve(parent: Connection, form: str, device: str) -> None:
    """Sends its answer and compile time when ready, then the milliseconds per call for each count it is sent."""
    job: Job = parent.recv()
    start = time.perf_counter()
    if form == OURS:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        from benchmarks import ours

        contender = ours.prepare(job)
    else:
        from benchmarks import peer

        contender = peer.prepare(job, form, device)
    parent.send((contender.answer, time.perf_counter() - start))
    while calls := parent.recv():
        start = time.perf_counter()
        for _ in range(calls):
            result = contender.call()
        contender.wait(result)
        parent.send(1e3 * (time.perf_counter() - start) / calls)
