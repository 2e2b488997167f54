"""Shuffled batches on the device, in an order that only the seed decides."""

import concurrent.futures
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import grain
import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

Batch = dict[str, jax.Array]

RESIDENT_BYTES = 2 << 30
GOLDEN = (5**0.5 - 1) / 2
THREADS = min(os.cpu_count() or 1, 16)


class Table(NamedTuple):
    """Rows that can be fetched by index, as a batch on the device."""

    rows: int
    fetch: Callable[[np.ndarray], Batch]


def stack(rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def from_records(records: Sequence[Mapping[str, Any]], sharding: NamedSharding) -> Table:
    """A small data set is decoded once and lives on the device. Otherwise each host streams its share of a batch."""

    def stream(index: np.ndarray) -> Batch:
        share = np.split(index, jax.process_count())[jax.process_index()]
        return jax.make_array_from_process_local_data(sharding, stack([records[i] for i in share.tolist()]))

    size = len(records) * sum(np.asarray(x).nbytes for x in records[0].values())
    if size > RESIDENT_BYTES or jax.process_count() > 1:
        return Table(len(records), stream)
    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        columns = stack(list(pool.map(records.__getitem__, range(len(records)))))
    resident = jax.device_put(columns, NamedSharding(sharding.mesh, PartitionSpec()))
    take = jax.jit(_take, out_shardings=sharding)
    return Table(len(records), lambda index: take(resident, index))


def from_columns(columns: Mapping[str, np.ndarray], sharding: NamedSharding) -> Table:
    return Table(len(next(iter(columns.values()))), lambda index: jax.device_put(_take(columns, index), sharding))


def batches(
    table: Table, batch_size: int, *, seed: int, start: int = 0, weights: np.ndarray | None = None
) -> Iterator[Batch]:
    """Endless batches from the `start`-th on. Every row appears once before any appears again, or as `weights` say."""
    order = grain.MapDataset.range(table.rows).seed(seed).shuffle().repeat().batch(batch_size, drop_remainder=True)
    if weights is not None:
        draw = functools.partial(_weighted, np.cumsum(weights) / weights.sum(), batch_size, seed)
        order = grain.MapDataset.range(1).repeat().map_with_index(lambda index, _: draw(index))
    options = grain.ReadOptions(num_threads=THREADS, prefetch_buffer_size=THREADS)
    return iter(order[start:].map(table.fetch).to_iter_dataset(options))


def _weighted(cumulative: np.ndarray, batch_size: int, seed: int, index: int) -> np.ndarray:
    """Multiples of the golden ratio cover the unit interval evenly, both within a batch and over any run of them."""
    draws = np.random.default_rng(seed).random() + GOLDEN * (index * batch_size + np.arange(batch_size))
    return np.random.default_rng((seed, index)).permutation(np.searchsorted(cumulative[:-1], draws % 1))


def _take(columns: Mapping[str, Any], index: np.ndarray) -> dict[str, Any]:
    return {name: column[index] for name, column in columns.items()}
