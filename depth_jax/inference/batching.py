"""Many photos at once: threads decode and write, and their calls to the network are joined into batches."""

import collections
import concurrent.futures
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from depth_ops.cpu.planning import cores

T = TypeVar("T")
R = TypeVar("R")
Arrays = dict[str, Any]

PATIENCE = 0.05  # Seconds that a photo waits for others of its shape.


def best_batch() -> int:
    """On a CPU each core takes one image, whose maps stay in the cache where a batch's would not."""
    return min(cores(), 16) if jax.default_backend() == "cpu" else 16 * jax.local_device_count()


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, on enough threads to fill one batch while another runs. It reads no further ahead than that."""
    workers, items = max(2 * best_batch(), min((os.cpu_count() or 1) + 1, 8)), iter(items)
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        queue = collections.deque(pool.submit(function, item) for item in itertools.islice(items, workers))
        while queue:
            queue.extend(pool.submit(function, item) for item in itertools.islice(items, 1))
            yield queue.popleft().result()


class Batcher:
    """Takes batches of one from several threads. It always runs `size` rows, so no result depends on its company."""

    def __init__(self, network: Callable[[Arrays], Arrays], size: int) -> None:
        self._network, self._size, self._running = network, size, threading.Lock()
        self._queues: dict[tuple[int, ...], collections.deque[Any]] = {}

    def __call__(self, inputs: Arrays) -> Arrays:
        queue = self._queues.setdefault(inputs["image"].shape, collections.deque())
        queue.append((inputs, result := concurrent.futures.Future[Arrays]()))
        if len(queue) < self._size:
            concurrent.futures.wait([result], PATIENCE)
        while not result.done():
            with self._running:
                if not result.done():
                    self._run([queue.popleft() for _ in range(min(len(queue), self._size))])
        return result.result()

    def _run(self, waiting: list[Any]) -> None:
        rows = itertools.islice(itertools.cycle(inputs for inputs, _ in waiting), self._size)
        try:
            maps = jax.device_get(self._network(jax.tree.map(lambda *x: np.concatenate(x), *rows)))
        except Exception as error:
            for _, result in waiting:
                result.set_exception(error)
        else:
            for row, (_, result) in enumerate(waiting):
                result.set_result({name: x[row : row + 1] for name, x in maps.items()})
