"""The compiled steps of a run, each with its batches."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax import Array
from ml_collections import ConfigDict

from depth_jax import runtime
from depth_jax.camera import Size
from depth_jax.data.batches import Batch, Table, batches, from_columns, from_records
from depth_jax.errors import UserError
from depth_jax.io.files import PathLike, is_local
from depth_jax.models import path_of
from depth_jax.training.cache import cached_views
from depth_jax.training.hosts import shardings
from depth_jax.training.run import Run
from depth_jax.training.step import TrainState
from depth_jax.training.task import Task

Update = Callable[[TrainState], tuple[TrainState, Array]]


def jit_step(task: Task, shape: Size | None) -> Any:
    """`Task.step` for one shape, as a function of the state, a batch and the teacher's variables."""

    def step(state: TrainState, batch: Batch, tutor: Any) -> tuple[TrainState, Array]:
        if shape is None:  # Cached views are stored in half precision.
            batch = jax.tree.map(lambda x: x.astype(jnp.float32), batch)
        return task.step(state, batch, tutor, shape)

    whole, split = shardings()
    run = per_device(step) if path_of(task.model) == "fused" else step
    return runtime.jit(run, training=True, in_shardings=(whole, split, whole), out_shardings=whole, donate_argnums=0)


def per_device(step: Callable[..., Any]) -> Callable[..., Any]:
    """XLA cannot partition a Triton kernel, so each device runs the step on its own share, as under `pmap`."""
    whole, split = shardings()
    specs = whole.spec, split.spec, whole.spec
    return jax.shard_map(step, mesh=whole.mesh, in_specs=specs, out_specs=whole.spec, check_vma=False)


def updates(run: Run, state: TrainState, cache: PathLike) -> Iterator[Update]:
    """The run's updates from `state.step` on. The input shapes take turns, each with its own stream of batches."""
    config, (whole, split) = run.task.config, shardings()
    start, tutor, size = int(state.step), jax.device_put(run.tutor, whole), config.train.batch_size
    shapes: list[Any] = [run.task.framing.shape(steps) for steps in config.data.aspects]
    table = functools.cache(lambda: from_records(run.records, split))
    if config.train.cached_views:
        if not is_local(cache):
            raise UserError("train.cached_views maps its files into memory, so it needs a local --workdir.")
        count = math.ceil(config.train.cached_views * len(run.records) / size / len(shapes))
        views = (_views(run, state, tutor, table, shape, turn) for turn, shape in enumerate(shapes))
        tables = [from_columns(cached_views(Path(cache, str(n)), made, count), split) for n, made in enumerate(views)]
    else:
        tables = [table()] * len(shapes)

    def compile_step(shape: Size) -> Any:
        rows = tables[shapes.index(shape)].fetch(np.zeros(jax.device_count(), int))
        batch = {name: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype, sharding=split) for name, x in rows.items()}
        step = jit_step(run.task, None if config.train.cached_views else shape).lower(state, batch, tutor).compile()
        _check_memory(step)
        return step

    compiled = {shape: compile_step(shape) for shape in dict.fromkeys(shapes)}
    streams = [
        batches(tables[turn], size, seed=len(shapes) * config.seed + turn, start=len(range(turn, start, len(shapes))))
        for turn in range(len(shapes))
    ]

    def update(turn: int) -> Update:
        batch = next(streams[turn])
        return lambda state: compiled[shapes[turn]](state, batch, tutor)

    return (update(step % len(shapes)) for step in itertools.count(start))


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


def _check_memory(step: Any) -> None:
    """An accelerator raises an error when it runs out, but Linux would kill the process without a word."""
    if jax.default_backend() == "cpu":
        sizes = step.memory_analysis()
        needed = jax.local_device_count() * (sizes.temp_size_in_bytes + sizes.argument_size_in_bytes)
        if needed > psutil.virtual_memory().total:
            raise MemoryError


def _views(
    run: Run, state: TrainState, tutor: Any, table: Callable[[], Table], shape: Size, turn: int
) -> Iterator[Batch]:
    task, config = run.task, run.task.config

    @runtime.jit
    def make(state: TrainState, records: Batch, tutor: Any, index: Array) -> Batch:
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(config.seed), turn), index)
        views = task.views(records, tutor, key, shape)
        return task.encoded(state.tensors, views) if "encoder" in config.train.freeze else views

    for index, records in enumerate(batches(table(), config.train.batch_size, seed=config.seed + turn)):
        yield make(state, records, tutor, index)
