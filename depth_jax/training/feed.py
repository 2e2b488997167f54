"""The compiled steps of a run, each with its batches."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from depth_jax import runtime
from depth_jax.camera import Size
from depth_jax.data.batches import Batch, Table, batches, from_columns, from_records
from depth_jax.training.cache import cached_views
from depth_jax.training.run import Run
from depth_jax.training.step import TrainState
from depth_jax.training.task import Task

Update = Callable[[TrainState], tuple[TrainState, Array]]


def shardings() -> tuple[NamedSharding, NamedSharding]:
    """Data parallelism over every device: one sharding that replicates, and one that splits a batch."""
    mesh = jax.make_mesh((jax.device_count(),), ("data",), axis_types=(AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("data"))


def jit_step(task: Task, shape: Size | None) -> Any:
    """`Task.step` for one shape, as a function of the state, a batch and the teacher's variables."""

    def step(state: TrainState, batch: Batch, tutor: Any) -> tuple[TrainState, Array]:
        if shape is None:  # Cached views are stored in half precision.
            batch = jax.tree.map(lambda x: x.astype(jnp.float32), batch)
        return task.step(state, batch, tutor, shape)

    whole, split = shardings()
    return runtime.jit(step, training=True, in_shardings=(whole, split, whole), out_shardings=whole, donate_argnums=0)


def updates(run: Run, state: TrainState, cache: Path) -> Iterator[Update]:
    """The run's updates from `state.step` on. The input shapes take turns, each with its own stream of batches."""
    config, (whole, split) = run.task.config, shardings()
    start, tutor = int(state.step), jax.device_put(run.tutor, whole)
    shapes: list[Any] = [run.task.framing.shape(steps) for steps in config.data.aspects]
    tables = [from_records(run.records, split)] * len(shapes)
    if config.train.cached_views:
        count = math.ceil(config.train.cached_views * len(run.records) / config.train.batch_size / len(shapes))
        views = (_views(run, state, tutor, tables[turn], shape, turn) for turn, shape in enumerate(shapes))
        tables = [from_columns(cached_views(cache / str(turn), made, count), split) for turn, made in enumerate(views)]

    def stream(turn: int, first: int) -> Iterator[Batch]:
        return batches(tables[turn], config.train.batch_size, seed=len(shapes) * config.seed + turn, start=first)

    def compile_step(shape: Size) -> Any:
        batch = tables[shapes.index(shape)].fetch(np.zeros(config.train.batch_size, int))
        step = jit_step(run.task, None if config.train.cached_views else shape)
        return step.lower(state, batch, tutor).compile()

    compiled = {shape: compile_step(shape) for shape in set(shapes)}
    streams = [stream(turn, len(range(turn, start, len(shapes)))) for turn in range(len(shapes))]

    def update(turn: int, state: TrainState) -> tuple[TrainState, Array]:
        return compiled[shapes[turn]](state, next(streams[turn]), tutor)

    return (functools.partial(update, step % len(shapes)) for step in itertools.count(start))


def _views(run: Run, state: TrainState, tutor: Any, table: Table, shape: Size, turn: int) -> Iterator[Batch]:
    task, config = run.task, run.task.config

    @runtime.jit
    def make(state: TrainState, records: Batch, tutor: Any, index: Array) -> Batch:
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(config.seed), turn), index)
        views = task.views(records, tutor, key, shape)
        return task.encoded(state.tensors, views) if "encoder" in config.train.freeze else views

    for index, records in enumerate(batches(table, config.train.batch_size, seed=config.seed + turn)):
        yield make(state, records, tutor, index)
