"""Sharing a call's items among the calling thread and helpers from XLA's pool."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from depth_ops.cpu import ffi, pointers
from depth_ops.cpu.pointers import address_of, c_function, call, fetch_add, invoke, new_request
from depth_ops.cpu.target import leaf

Job = ffi.structure(
    frame=ffi.POINTER,
    task=ffi.POINTER,
    items=np.int64,
    threads=np.int64,
    arrived=np.int64,
    done=np.int64,
    failed=np.int64,
    holders=np.int64,  # The last to let go frees it, since a helper may start after the call has returned.
)
ARRIVED, DONE, HOLDERS = (Job.fields[name][1] for name in ("arrived", "done", "holders"))  # type: ignore[index]
JOB_BYTES = Job.itemsize
LINE = 64  # Bytes. Each thread's count of items taken follows the job, in a cache line of its own.


@leaf
def run(address: int, task: int, items: int, threads: int) -> bool:
    """Calls `failed = task(address, item)` for every item of a call frame, and says whether all succeeded."""
    frame, memory = ffi.at(address, ffi.CallFrame), pointers.calloc(JOB_BYTES + LINE * (threads + 1), 1)
    if not memory:
        return False
    api, job = ffi.at(frame.api, ffi.Api), ffi.at(memory, Job)
    job.frame, job.task, job.items, job.threads, job.holders = address, task, items, threads, threads
    schedule, destroy = new_request(ffi.ThreadPool_Schedule_Args), new_request(ffi.Error_Destroy_Args)
    schedule.ctx, schedule.task, schedule.data = frame.ctx, _helper(), memory
    for _ in range(threads - 1):
        destroy.error = call(api.XLA_FFI_ThreadPool_Schedule, (address_of(schedule),))
        if destroy.error:  # XLA is running without a pool.
            call(api.XLA_FFI_Error_Destroy, (address_of(destroy),))
            _release(memory)
    _work(memory, 0)
    failed = job.failed
    _release(memory)
    return not failed


@leaf
def _help(memory: int) -> None:
    _work(memory, 1 + fetch_add(memory + ARRIVED, 1))
    _release(memory)


@leaf
def _work(memory: int, thread: int) -> None:
    """Takes this thread's own run of items, whose inputs it probably wrote, then whatever the others have left."""
    job, done = ffi.at(memory, Job), 0
    for turn in range(job.threads):
        run = (thread + turn) % job.threads
        first, stop = run * job.items // job.threads, (run + 1) * job.items // job.threads
        for _ in range(first, stop):
            item = first + fetch_add(memory + JOB_BYTES + LINE * (run + 1), 1)
            if item >= stop:
                break
            if call(job.task, (job.frame, item)):
                job.failed = 1
            done += 1
    fetch_add(memory + DONE, done)
    while fetch_add(memory + DONE, 0) < job.items:  # A helper waits too: asleep, it would be late for the next call.
        pointers.sched_yield()


@leaf
def _release(memory: int) -> None:
    if fetch_add(memory + HOLDERS, -1) == 1:
        pointers.free(memory)


@intrinsic
def _helper(_: Any) -> Any:
    def body(context: Any, builder: Any, memory: Any) -> Any:
        return invoke(context, builder, _help, (types.int64,), [memory])[0]

    return types.int64(), lambda context, builder, *_: c_function(context, builder, body, 1)
