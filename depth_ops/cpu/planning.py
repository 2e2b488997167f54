"""Cutting a call into items. Costs are in multiply-adds, or the time that so many would take."""

import itertools
from collections.abc import Callable

import psutil

CACHE = 100_000  # The floats that an item may work on at once: most of a core's second cache.
FETCH = 6  # The cost of reading a weight from memory.
ITEM = 100_000  # The cost of starting an item.


def cores() -> int:
    """As XLA counts them."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def split(batch: int, rows: int, panels: int, cost: Callable[[int, int], tuple[float, float]]) -> tuple[int, int]:
    """Into how many bands to cut each image's `rows`, and into how many groups its `panels` of channels.

    `cost(rows, panels)` gives such an item's cost, and the floats that it works on.
    """
    threads = cores()

    def time(parts: tuple[int, int]) -> float:
        work, floats = cost(-(-rows // parts[0]), -(-panels // parts[1]))
        spill = 1 + 0.1 * max(floats / CACHE - 1, 0)
        return -(-batch * parts[0] * parts[1] // threads) * (work * spill + ITEM)

    return min(itertools.product(_counts(rows, threads), range(1, min(panels, threads) + 1)), key=time)


def split_product(pixels: int, channels: int, others: int) -> tuple[int, int]:
    """Into how many bands to cut the pixels of a product with a matrix of weights, and groups its `channels`.

    Each band reads all the weights, or sums a gradient of its own for them. Each group reads all the pixels.
    """
    threads, least = cores(), 64
    if channels > 1.5 * pixels / threads and channels >= least * threads:
        return 1, threads
    bands = max(min(threads * (4 if pixels > 50 * threads * max(channels, others) else 1), pixels // least), 1)
    return bands, max(min(threads // bands, channels // least), 1)


def _counts(total: int, threads: int) -> list[int]:
    """A sample of the useful numbers of parts."""
    rounds = {round(1.25**power) for power in range(50)}
    return sorted({min(count, total) for n in rounds for count in (n, n * threads)})
