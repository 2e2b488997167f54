"""The compiled steps of a run, each with its batches."""

import concurrent.futures
import contextlib
import functools
import itertools
import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax import Array
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from depth_jax import runtime
from depth_jax.camera import Size
from depth_jax.data.batches import Batch, Table, batches, from_columns, from_records
from depth_jax.errors import UserError
from depth_jax.io.files import PathLike, is_local
from depth_jax.training.run import Run
from depth_jax.training.step import TrainState
from depth_jax.training.task import Task
from depth_ops import upcast

Update = Callable[[TrainState], tuple[TrainState, Array]]


def jit_step(task: Task, shape: Size | None) -> Any:
    """`Task.step` for one shape, as a function of the state, a batch and the teacher's variables."""

    def step(state: TrainState, batch: Batch, teacher: Any) -> tuple[TrainState, Array]:
        if shape is None:  # Cached views are stored in half precision.
            batch = jax.tree.map(upcast, batch)
        return task.step(state, batch, teacher, shape)

    whole, split = runtime.shardings()
    run = per_device(step) if task.config.train.kernels == "fused" else step
    return runtime.jit(run, training=True, in_shardings=(whole, split, whole), out_shardings=whole, donate_argnums=0)


def per_device(step: Callable[..., Any]) -> Callable[..., Any]:
    """XLA cannot partition a Triton kernel, so each device runs the step on its own share, as under `pmap`."""
    whole, split = runtime.shardings()
    specs = whole.spec, split.spec, whole.spec
    return jax.shard_map(step, mesh=whole.mesh, in_specs=specs, out_specs=whole.spec, check_vma=False)


def updates(run: Run, state: TrainState, cache: PathLike) -> Iterator[Update]:
    """The run's updates from `state.step` on. The input shapes take turns, each with its own stream of batches."""
    config, (whole, split) = run.task.config, runtime.shardings()
    start, size = int(state.step), config.train.batch_size
    teacher = jax.device_put(run.task.teacher and run.task.teacher.variables, whole)
    shapes: list[Any] = [run.task.framing.shape(steps) for steps in config.data.aspects]
    table = functools.cache(lambda: from_records(run.records, split))
    if config.train.cached_views:
        if not is_local(cache):
            raise UserError("train.cached_views maps its files into memory, so it needs a local --workdir.")
        count = math.ceil(config.train.cached_views * len(run.records) / size / len(shapes))
        views = (_views(run, state, teacher, table, shape, turn) for turn, shape in enumerate(shapes))
        tables = [from_columns(_cached(Path(cache, str(n)), made, count), split) for n, made in enumerate(views)]
    else:
        tables = [table()] * len(shapes)

    def lower(step: int) -> Any:
        rows = tables[turn := step % len(shapes)].fetch(np.zeros(jax.device_count(), int))
        batch = {name: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype, sharding=split) for name, x in rows.items()}
        jitted = jit_step(run.task.at(step), None if config.train.cached_views else shapes[turn])
        return jitted.lower(state, batch, teacher)

    def kind(step: int) -> tuple[Size, bool]:
        return shapes[step % len(shapes)], run.task.at(step).frozen_statistics

    def stream(turn: int) -> Iterator[Batch]:
        weights = None if config.train.cached_views else run.weights(shapes[turn])
        seed, taken = len(shapes) * config.seed + turn, len(range(turn, start, len(shapes)))
        return batches(tables[turn], size, seed=seed, start=taken, weights=weights)

    examples = {kind(step): step for step in range(start, config.train.steps)}
    with concurrent.futures.ThreadPoolExecutor(1 if jax.process_count() > 1 else None) as pool:  # Hosts keep in step.
        compiling = {key: pool.submit(lower(step).compile) for key, step in examples.items()}
    compiled = {key: _check_memory(future.result()) for key, future in compiling.items()}
    streams = [*map(stream, range(len(shapes)))]

    def update(step: int) -> Update:
        batch = next(streams[step % len(shapes)])
        return lambda state: compiled[kind(step)](state, batch, teacher)

    return map(update, itertools.count(start))


@contextlib.contextmanager
def memory_explained(config: ConfigDict) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
            raise
        raise UserError(
            f"A batch of {config.train.batch_size} does not fit in memory. Lower train.batch_size, "
            f"or raise train.accumulate from {config.train.accumulate} to take it in parts."
        ) from error


def _check_memory(step: Any) -> Any:
    """An accelerator raises an error when it runs out, but Linux would kill the process without a word."""
    if jax.default_backend() == "cpu":
        sizes = step.memory_analysis()
        needed = jax.local_device_count() * (sizes.temp_size_in_bytes + sizes.argument_size_in_bytes)
        if needed > psutil.virtual_memory().total:
            raise MemoryError
    return step


def _views(
    run: Run, state: TrainState, teacher: Any, table: Callable[[], Table], shape: Size, turn: int
) -> Iterator[Batch]:
    task, config = run.task, run.task.config

    @runtime.jit
    def make(state: TrainState, records: Batch, teacher: Any, index: Array) -> Batch:
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(config.seed), turn), index)
        views = task.views(records, teacher, key, shape)
        return task.encoded(state.tensors, views) if "encoder" in config.train.freeze else views

    stream = batches(table(), config.train.batch_size, seed=config.seed + turn, weights=run.weights(shape))
    for index, records in enumerate(stream):
        yield make(state, records, teacher, index)


def _cached(folder: Path, views: Iterator[Batch], count: int) -> dict[str, np.ndarray]:
    """The first `count` batches of `views` as memory-mapped columns, from `folder` if an earlier run finished them."""
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        columns: dict[str, np.memmap] = {}
        for index in tqdm(range(count), "cache views", leave=False, unit="batch", disable=None):
            batch = jax.device_get(next(views))
            columns = columns or _allocate(draft, batch, count)
            for name, rows in batch.items():
                columns[name][index * len(rows) : (index + 1) * len(rows)] = rows
        for column in columns.values():
            column.flush()
        draft.rename(folder)
    return {path.stem: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}


def _allocate(folder: Path, batch: dict[str, np.ndarray], count: int) -> dict[str, np.memmap]:
    needed, free = 2 * count * sum(rows.size for rows in batch.values()), shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"Cached views need {needed / 1e9:.1f} GB, but {free / 1e9:.1f} are free. Lower train.cached_views."
        )
    return {
        name: np.lib.format.open_memmap(folder / f"{name}.npy", "w+", np.float16, (count * len(rows), *rows.shape[1:]))
        for name, rows in batch.items()
    }
