"""Several hosts, and the little that they must agree on."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from depth_jax.errors import UserError

LONGEST_WAIT = 7 * 24 * 3600  # Seconds. A host that dies is noticed within two minutes, by its heartbeat.
_meetings = itertools.count()


def join(coordinator: str | None = None, processes: int | None = None, index: int | None = None) -> None:
    """Joins a run of several hosts, before JAX is first used. With no arguments, Slurm or Cloud TPU is detected."""
    if coordinator is None and processes is None and index is None:
        try:
            return jax.distributed.initialize()
        except ValueError as error:
            raise UserError(
                "No Slurm job or Cloud TPU was detected. Pass --coordinator, --processes and --process-id."
            ) from error
    if not (coordinator and processes and index is not None and 0 <= index < processes and ":" in coordinator):
        raise UserError("Several hosts need --coordinator HOST:PORT, --processes N, and --process-id from 0 to N - 1.")
    # It listens on the address that was named, not on every interface.
    return jax.distributed.initialize(
        coordinator, processes, index, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
    )


def is_leader() -> bool:
    """The leader alone validates, logs and writes the model file."""
    return jax.process_index() == 0


def largest(value: float) -> float:
    """Over all hosts, each of which must call this."""
    return value if jax.process_count() == 1 else float(multihost_utils.process_allgather(np.float32(value)).max())


def on_leader(function: Callable[..., float | None], *arguments: Any) -> float:
    """Every host waits for the leader to call `function`, and gets its result or its failure."""
    with together():
        result = function(*arguments) if is_leader() else None
    return largest(-np.inf if result is None else result)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """If the block fails on one host it fails on all, so that none is left waiting."""
    try:
        yield
    except Exception:
        _meet()
        largest(1)
        raise
    _meet()
    if largest(0):
        raise UserError("Another host stopped. Its output says why.")


def _meet() -> None:
    """Waits for as long as another host may take. A collective would give up within half a minute."""
    if jax.process_count() > 1:
        ocp.multihost.get_barrier_sync_fn()(key=f"depth_jax_{next(_meetings)}", timeout_ms=LONGEST_WAIT * 1000)


@contextlib.contextmanager
def terminable() -> Iterator[None]:
    """`jax.distributed` swallows SIGTERM. Within the block it ends the process, unless `Interrupts` holds it back."""
    with _handling([signal.SIGTERM] if jax.process_count() > 1 else [], signal.SIG_DFL):
        yield


@contextlib.contextmanager
def _handling(numbers: Sequence[int], handler: Any) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old or signal.SIG_DFL)


class Interrupts(contextlib.ExitStack):
    """Holds back SIGTERM and Ctrl-C until the loop has saved. A second Ctrl-C stops it at once."""

    def __enter__(self) -> "Interrupts":
        self._caught = 0
        self.enter_context(_handling([signal.SIGINT, signal.SIGTERM], self._catch))
        return self

    def pending(self, step: int) -> int:
        """The signal that any host has caught, or 0. Asking stalls the devices, so several hosts ask seldom."""
        return int(largest(self._caught)) if jax.process_count() == 1 or step % 10 == 0 else 0

    @staticmethod
    def obey(number: int) -> None:
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def _catch(self, number: int, _: object) -> None:
        if self._caught and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._caught = number
