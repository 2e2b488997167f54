"""Devices and hosts: how a batch is spread over them, and the little that they must agree on."""

import contextlib
import signal
import threading
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from depth_jax.errors import UserError
from depth_ops import BATCH_AXIS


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


def shardings() -> tuple[NamedSharding, NamedSharding]:
    """Data parallelism over every device: one sharding that replicates, and one that splits a batch."""
    mesh = jax.make_mesh((jax.device_count(),), (BATCH_AXIS,), axis_types=(AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec(BATCH_AXIS))


def largest(value: int) -> int:
    """Over all hosts, each of which must call this."""
    return value if jax.process_count() == 1 else int(multihost_utils.process_allgather(np.int32(value)).max())


@contextlib.contextmanager
def together() -> Iterator[None]:
    """If the block fails on one host it fails on all, so that none is left waiting."""
    try:
        yield
    except Exception:
        largest(1)
        raise
    if largest(0):
        raise UserError("Another host stopped. Its output says why.")


class Interrupts(contextlib.AbstractContextManager["Interrupts"]):
    """Holds back SIGTERM and Ctrl-C until the loop has saved. A second Ctrl-C stops it at once."""

    def __enter__(self) -> "Interrupts":
        self._caught = 0
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        self._previous = {number: signal.signal(number, self._catch) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def pending(self, step: int) -> int:
        """The signal that any host has caught, or 0. Asking stalls the devices, so several hosts ask seldom."""
        return largest(self._caught) if jax.process_count() == 1 or step % 10 == 0 else 0

    @staticmethod
    def obey(number: int) -> None:
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def _catch(self, number: int, _: object) -> None:
        if self._caught and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._caught = number
