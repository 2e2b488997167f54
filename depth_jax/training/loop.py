"""`train`: from a config and a folder to a model file."""

import contextlib
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from depth_jax import runtime
from depth_jax.data.records import DataDir
from depth_jax.errors import UserError
from depth_jax.evaluation.scoring import Scores
from depth_jax.io.files import PathLike
from depth_jax.models.files import FILE_NAME
from depth_jax.training import feed, hosts, starting, validation
from depth_jax.training.logbook import EVENTS, Logbook
from depth_jax.training.run import Run, prepare_run
from depth_jax.training.step import TrainState
from depth_jax.training.workdir import STAGES, VIEWS, Checkpoints, claim, kept_gain

logger = logging.getLogger(__name__)


@hosts.terminable()
def train(config: ConfigDict, workdir: PathLike, *, data_dir: DataDir = None) -> dict[str, Scores]:
    """Trains to `config.train.steps`, from `workdir`'s latest checkpoint if it has one, and writes the model file.

    That model is the best on the held-out frames, or with none, the last. Returns its held-out scores as
    "validation", with those of the "mean_depth_map" and, after `config.init`, of the model "before" and of that
    model "rescaled". Those two are candidates as well. Every host calls this, and the leader alone writes.
    """
    path = epath.Path(workdir).expanduser()
    with hosts.together():
        run = prepare_run(config, data_dir)
        weights, gain = starting.given_weights(run), starting.measure_gain(run)
    # This generator compiles much faster than the default, and initialisation draws from it hundreds of times.
    key, (whole, _) = jax.random.key(config.seed, impl="rbg"), runtime.shardings()
    initial_state = runtime.jit(run.task.initial_state, out_shardings=whole)
    settings = {"config": run.task.config.to_dict(), "data": run.about["data"]}
    shapes = initial_state.eval_shape(key, weights)
    with claim(path, settings), Checkpoints(path, shapes, whole) as checkpoints:
        if latest := max(checkpoints.steps, default=0):
            state = checkpoints.restore(latest)
        else:
            weights |= starting.staged_weights(run, path / STAGES, functools.partial(train, data_dir=data_dir))
            state = initial_state(key, weights)
        if gain:
            run = run.with_gain(kept_gain(path, gain, is_resuming=bool(latest)))
        with Logbook(path, latest) if hosts.is_leader() else contextlib.nullcontext() as book:
            hosts.on_leader(_begin, run, book, latest)
            if latest < config.train.steps:
                with feed.memory_explained(config):
                    _take_steps(run, state, path, checkpoints, book)
            checkpoints.wait()
            logged = {step: validation.error(run, x) for step, x in book.scores.items()} if book else {}
            best, scores = checkpoints.restore(int(hosts.on_leader(checkpoints.best, logged))), dict[str, Scores]()
            hosts.on_leader(lambda: scores.update(_write_model(run, best, path, book)))
    return scores


def _begin(run: Run, book: Logbook, step: int) -> None:
    config = run.task.config
    facts = {"from_step": step, "seed": config.seed, "hosts": jax.process_count(), "path": config.train.kernels}
    facts |= {"device": jax.devices()[0].device_kind, "devices": jax.device_count()}
    book.note_environment(facts := facts | {"dtype": np.dtype(runtime.best_dtype()).name})
    logger.info("Computing in %(dtype)s on %(devices)d x %(device)s, on the %(path)s path.", facts)
    for part in run.sets:
        logger.info("Training on %(frames)d frames of %(name)s; %(held_out)d held out (%(held_out_by)s).", part.about)
        logger.info("%s", part.split.dataset.cameras)
    if step:
        logger.info("Resuming from step %d, towards step %d.", step, config.train.steps)
    elif run.held_out and run.starts:
        book.log(0, validation=validation.validate(run, run.starts["rescaled"])[0])


def _take_steps(run: Run, state: TrainState, path: epath.Path, checkpoints: Checkpoints, book: Logbook | None) -> None:
    options, start = run.task.config.train, int(state.step)
    with hosts.together():  # One may have to compile what another finds in its cache.
        updates, losses = feed.updates(run, state, path / VIEWS), list[jax.Array]()
    check_finite = functools.partial(_check_finite, run.task.config, checkpoints)
    steps, hidden = range(start + 1, options.steps + 1), None if book else True
    periods = options.log_every, options.validate_every, options.checkpoint_every
    clock, waited = time.perf_counter(), 0.0
    with hosts.Interrupts() as interrupts, tqdm(steps, "train", options.steps, initial=start, disable=hidden) as bar:
        for step in _profiled(bar, min(start + 3, options.steps), options.profile_steps, path / EVENTS):
            asked, update = time.perf_counter(), next(updates)
            waited += time.perf_counter() - asked
            state, loss = update(state)
            losses.append(loss)
            if len(losses) > 1:  # Waiting for the step before this one keeps the device busy, and the bar honest.
                check_finite(losses[-2], step - 1)

            stop = interrupts.pending(step)
            logs, validates, saves = (step % period == 0 or step == options.steps for period in periods)
            if not (logs or validates or saves or stop):
                continue
            check_finite(loss, step)
            seconds = time.perf_counter() - clock
            row = {
                "loss": float(np.mean(jax.device_get(losses))),
                "images_per_second": round(len(losses) * options.batch_size / seconds, 1),
                "data_wait": round(waited / seconds, 3),
                "seconds_left": round((options.steps - step) * seconds / len(losses)),
            }
            if validates or saves or stop:
                check_finite(_largest(state.tensors), step, "A weight")
                # The log is written first, so that a checkpoint never lacks its line.
                checkpoints.save(state, hosts.on_leader(_log, run, state, book, bar, row, validates))
            elif book:
                _log(run, state, book, bar, row, validates=False)
            if stop:
                checkpoints.wait()
                logger.info("Stopped and saved at step %d. The same command resumes.", step)
                interrupts.obey(stop)
            losses, clock, waited = [], time.perf_counter(), 0.0


def _log(run: Run, state: TrainState, book: Logbook, bar: tqdm, row: dict[str, Any], validates: bool) -> float:
    """Returns the held-out error, which is infinite at a step that is not scored."""
    step, picture, metric = int(state.step), None, validation.metric(run)
    if validates and run.held_out:
        row["validation"], picture = validation.validate(run, run.trained(state))
    book.log(step, picture, **row)
    shown = f"loss {row['loss']:.4g}, {row['images_per_second']} images/s, {row['data_wait']:.0%} waiting for data"
    if scored := book.scores:
        shown += f", held-out {metric} {scored[max(scored)][metric]:.3f}"
    bar.set_postfix_str(shown, refresh=False)
    if validates:
        book.draw_curves(metric)
        if bar.disable:  # With no terminal to draw on, say something now and then.
            logger.info("Step %d: %s, %s left.", step, shown, tqdm.format_interval(row["seconds_left"]))
    return validation.error(run, row["validation"]) if "validation" in row else math.inf


def _write_model(run: Run, state: TrainState, path: epath.Path, book: Any) -> dict[str, Scores]:
    model, scores, picture = validation.choose_model(run, state)
    if scores:
        book.draw_validation(picture)
    dataclasses.replace(model, about=model.about | {"scores": scores}).save(path / FILE_NAME)
    (path / VIEWS).rmtree(missing_ok=True)
    return scores


def _check_finite(
    config: ConfigDict, checkpoints: Checkpoints, value: jax.Array, step: int, what: str = "The loss"
) -> None:
    if not math.isfinite(value):
        saved = max(checkpoints.steps, default=None)
        kept = f"The checkpoint of step {saved} is intact" if saved else "Nothing was saved"
        clip = "" if config.optimizer.clip_norm else " or set optimizer.clip_norm=1"
        raise UserError(
            f"{what} is {float(value)} at step {step}, most likely from too high a rate. {kept}. "
            f"In a new --workdir, lower optimizer.learning_rate{clip}."
        )


def _profiled(steps: tqdm, first: int, count: int, folder: epath.Path) -> Iterator[int]:
    with contextlib.ExitStack() as trace:
        for step in steps:
            if step == first and count:
                trace.enter_context(jax.profiler.trace(str(folder)))
            if step == first + count:
                trace.close()
            yield step


@jax.jit
def _largest(tensors: Any) -> jax.Array:
    """The largest magnitude, which is finite only if every value is."""
    return jnp.max(jnp.concatenate([jnp.abs(x).ravel() for x in jax.tree.leaves(tensors)]))
