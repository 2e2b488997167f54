"""One stretch of a run: from a checkpoint to the end, or to an interruption."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from tqdm.auto import tqdm

from depth_jax.errors import UserError
from depth_jax.evaluation import Scores
from depth_jax.model_file import FILE_NAME, TrainedModel
from depth_jax.models import dtype_of, path_of
from depth_jax.training import feed, hosts, verdicts
from depth_jax.training.logbook import EVENTS, Logbook
from depth_jax.training.run import Run
from depth_jax.training.step import TrainState
from depth_jax.training.workdir import VIEWS, Checkpoints

logger = logging.getLogger(__name__)


class Session:
    """Every host runs one, in step with the others. Only the leader has a `book`."""

    def __init__(self, run: Run, path: epath.Path, checkpoints: Checkpoints, book: Logbook | None) -> None:
        self.run, self.path, self.checkpoints, self.book = run, path, checkpoints, book
        self.options = run.task.config.train

    def begin(self, latest: int | None) -> None:
        run = self.run
        if self.book:
            facts = {
                "from_step": latest or 0,
                "seed": run.task.config.seed,
                "device": jax.devices()[0].device_kind,
                "devices": jax.device_count(),
                "hosts": jax.process_count(),
                "dtype": np.dtype(dtype_of(run.task.model)).name,
                "path": path_of(run.task.model),
            }
            self.book.note_environment(facts)
            logger.info("Computing in %(dtype)s on %(devices)d x %(device)s, on the %(path)s path.", facts)
            logger.info("Training on %(frames)d frames of %(name)s; %(held_out)d held out (%(held_out_by)s).", run.data)
            logger.info("%s", run.cameras)
            if latest:
                logger.info("Resuming from step %d.", latest)
        with hosts.together():
            if self.book and run.validation and run.starts and not any("starts" in row for row in self.book.rows):
                scores = {name: run.validation(model)[0] for name, model in run.starts.items()}
                self.book.log(0, validation=min(scores.values(), key=run.validation.badness), starts=scores)
        # Without the log of their scores, the best checkpoint would be deleted like any other.
        if hosts.largest(bool(self.book and run.validation and not any(row["step"] for row in self.book.rows))):
            for step in self.checkpoints.steps:
                state = self.checkpoints.restore(step)
                with hosts.together():
                    if self.book and run.validation:
                        self.book.log(step, validation=run.validation(run.trained(state))[0])
        self._choose_best()

    def advance(self, state: TrainState) -> TrainState:
        options, start = self.options, int(state.step)
        stream, losses = feed.updates(self.run, state, self.path / VIEWS), list[jax.Array]()
        steps, hidden = range(start + 1, options.steps + 1), None if self.book else True
        clock, waited = time.perf_counter(), 0.0
        with (
            hosts.Interrupts() as interrupts,
            tqdm(steps, "train", options.steps, initial=start, unit="step", disable=hidden) as bar,
        ):
            for step in self._profiled(bar, start):
                asked = time.perf_counter()
                update = next(stream)
                waited += time.perf_counter() - asked
                state, loss = update(state)
                losses.append(loss)
                # Waiting for the step before this one keeps the device busy, and the bar honest.
                if len(losses) > 1:
                    self._check_finite(losses[-2], step - 1)
                stop = interrupts.pending(step)
                logs, validates, saves = (
                    step % every == 0 or step == options.steps
                    for every in (options.log_every, options.validate_every, options.checkpoint_every)
                )
                if not (logs or validates or saves or stop):
                    continue
                self._check_finite(loss, step)
                seconds = time.perf_counter() - clock
                row = {
                    "loss": float(np.mean(jax.device_get(losses))),
                    "images_per_second": round(len(losses) * options.batch_size / seconds, 1),
                    "data_wait": round(waited / seconds, 3),
                    "seconds_left": round((options.steps - step) * seconds / len(losses)),
                }
                self._record(state, row, bar, validates=validates, saves=validates or saves or bool(stop))
                if stop:
                    self.checkpoints.wait()
                    logger.info("Stopped and saved at step %d. The same command resumes.", step)
                    interrupts.obey(stop)
                losses, clock, waited = [], time.perf_counter(), 0.0
        return state

    def finish(self, state: TrainState) -> dict[str, Scores]:
        best = self.checkpoints.best
        if best and best != int(state.step):
            state = self.checkpoints.restore(best)
        self.checkpoints.wait()
        scores: dict[str, Scores] = {}
        with hosts.together():
            if self.book:
                model, scores = self._kept(state, self.book)
                model.save(self.path / FILE_NAME)
                (self.path / VIEWS).rmtree(missing_ok=True)
        return scores

    def _kept(self, state: TrainState, book: Logbook) -> tuple[TrainedModel, dict[str, Scores]]:
        """The best candidate, which may be one of the run's starts, and the held-out scores of it and its rivals."""
        run, validation = self.run, self.run.validation
        if not validation:
            return run.finished(state), {}
        starts: dict[str, Scores] = next((row["starts"] for row in book.rows if "starts" in row), {})
        if self.checkpoints.best == 0:
            name = min(starts, key=lambda name: validation.badness(starts[name]))
            model, kept = run.starts[name], "the starting model" + ", rescaled" * (name == "rescaled")
        else:
            model, kept = run.finished(state), f"step {int(state.step)}"
        own, picture = validation(model, run.starts.get("before"))
        scores = {
            "validation": starts[name] if self.checkpoints.best == 0 else own,
            **starts,
            **validation.baselines(run.records),
        }
        book.draw_validation(picture)
        if verdicts.has_failed(scores):
            logger.warning("Keeping %s, although it failed to beat the mean depth map.", kept)
        else:
            logger.info("Keeping %s, the best on the held-out frames.", kept)
        about = model.about | {"scores": scores, "held_out": run.frames["held_out"]}
        return dataclasses.replace(model, about=about), scores

    def _record(self, state: TrainState, row: dict[str, Any], bar: tqdm, *, validates: bool, saves: bool) -> None:
        """The log is written first, so that a checkpoint never lacks its line."""
        step, validation = int(state.step), self.run.validation
        if not saves:
            if self.book:
                self._log(step, row, None, bar)
            return
        self._check_finite(_largest(state.tensors), step, "A weight")
        with hosts.together():
            if self.book:
                picture = None
                if validates and validation:
                    row["validation"], picture = validation(self.run.trained(state), self.run.starts.get("before"))
                self._log(step, row, picture, bar, aloud=validates)
                self.book.draw_curve(validation.CURVE if validation else None)
        self.checkpoints.wait()  # The save before this one may still be deciding what to delete.
        self._choose_best(step)
        self.checkpoints.save(state)

    def _log(self, step: int, row: dict[str, Any], picture: Any, bar: tqdm, *, aloud: bool = False) -> None:
        assert self.book
        self.book.log(step, picture, **row)
        shown = f"loss {row['loss']:.4g}, {row['images_per_second']} images/s, {row['data_wait']:.0%} waiting for data"
        if self.run.validation and (validated := self._validated()):
            shown += f", {self.run.validation.HEADLINE} {validated[max(validated)][self.run.validation.HEADLINE]:.3f}"
        bar.set_postfix_str(shown, refresh=False)
        if bar.disable and aloud:  # With no terminal to draw on, say something now and then.
            logger.info("Step %d: %s, %s left.", step, shown, tqdm.format_interval(row["seconds_left"]))

    def _validated(self) -> dict[int, Scores]:
        return {row["step"]: row["validation"] for row in (self.book.rows if self.book else []) if "validation" in row}

    def _choose_best(self, saving: int = 0) -> None:
        best, validated = -1, self._validated()
        if self.run.validation and (kept := sorted(validated.keys() & {0, saving, *self.checkpoints.steps})):
            best = kept[np.argmin([self.run.validation.badness(validated[step]) for step in kept])]
        best = hosts.largest(best)
        self.checkpoints.best = None if best < 0 else best

    def _check_finite(self, value: jax.Array, step: int, what: str = "The loss") -> None:
        if not math.isfinite(value):
            saved = max(self.checkpoints.steps, default=None)
            kept = f"The checkpoint of step {saved} is intact" if saved else "Nothing was saved"
            clip = "" if self.run.task.config.optimizer.clip_norm else " or set optimizer.clip_norm=1"
            raise UserError(
                f"{what} is {float(value)} at step {step}, most likely from too high a rate. {kept}. "
                f"In a new --workdir, lower optimizer.learning_rate{clip}."
            )

    def _profiled(self, steps: tqdm, start: int) -> Iterator[int]:
        """Traces a few steps once the first have warmed up."""
        first = min(start + 3, self.options.steps)
        with contextlib.ExitStack() as trace:
            for step in steps:
                if step == first and self.options.profile_steps:
                    trace.enter_context(jax.profiler.trace(str(self.path / EVENTS)))
                if step == first + self.options.profile_steps:
                    trace.close()
                yield step


@jax.jit
def _largest(tensors: Any) -> jax.Array:
    """The largest magnitude, which is finite only if every value is."""
    return jnp.max(jnp.concatenate([jnp.abs(x).ravel() for x in jax.tree.leaves(tensors)]))
