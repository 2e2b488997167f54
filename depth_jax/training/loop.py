"""The training loop."""

import logging
import math
import os
import shutil
import time
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from depth_jax import runtime
from depth_jax.data.records import DataDir
from depth_jax.errors import UserError
from depth_jax.evaluation import Scores, score
from depth_jax.model_file import FILE_NAME
from depth_jax.training.feed import shardings, updates
from depth_jax.training.run import Run, gather
from depth_jax.training.step import TrainState
from depth_jax.training.validation import mean_depth_map, validate
from depth_jax.training.workdir import PICTURE, VIEWS, Workdir, open_workdir

logger = logging.getLogger(__name__)


def train(config: ConfigDict, workdir: str | os.PathLike[str], *, data_dir: DataDir = None) -> dict[str, Scores]:
    """Trains to `config.train.steps`, from `workdir`'s latest checkpoint if it has one, and writes the model file.

    Returns the held-out scores of the model and of the mean depth map; nothing if no frames are held out.
    """
    run = gather(config, data_dir)
    # This generator compiles much faster than the default, and initialisation draws from it hundreds of times.
    key, (whole, _) = jax.random.key(config.seed, impl="rbg"), shardings()
    initial_state = runtime.jit(run.task.initial_state, out_shardings=whole)
    shapes = initial_state.eval_shape(key, run.pretrained)
    with open_workdir(Path(workdir), {"config": config.to_dict(), "data": run.data}) as folder:
        logger.info(
            "Training on %(frames)d frames of %(name)s, with %(held_out)d held out (%(held_out_by)s).", run.data
        )
        device, dtype = jax.devices()[0].device_kind, np.dtype(run.task.model.encoder.dtype)
        logger.info("Computing in %s on %d x %s.", dtype, jax.device_count(), device)
        state = folder.restore(shapes, whole) or initial_state(key, run.pretrained)
        if state.step:
            logger.info("Resuming from step %d.", state.step)
        scores: dict[str, Scores] = {}
        if state.step < config.train.steps:
            state, scores = _advance(run, state, folder)
        if run.validation:
            scores = scores or {"validation": validate(run.trained(state), run.validation, folder.path / PICTURE)}
            mean_map = mean_depth_map(run.records)
            scores["mean_depth_map"] = score(lambda _: mean_map, run.validation)
        run.trained(state, **scores).save(folder.path / FILE_NAME)
        shutil.rmtree(folder.path / VIEWS, ignore_errors=True)
    return scores


def _advance(run: Run, state: TrainState, folder: Workdir) -> tuple[TrainState, dict[str, Scores]]:
    """Takes the remaining steps, and returns the last state with its scores."""
    options, start = run.task.config.train, int(state.step)
    stream = updates(run, state, folder.path / VIEWS)
    losses: list[jax.Array] = []
    scores: dict[str, Scores] = {}
    shown: dict[str, float] = {}
    clock = time.perf_counter()
    bar = tqdm(range(start + 1, options.steps + 1), "train", options.steps, initial=start, unit="step", disable=None)
    for step, update in zip(bar, stream, strict=False):
        state, loss = update(state)
        losses.append(loss)
        # Waiting for the step before this one keeps the device busy, and the bar honest.
        jax.block_until_ready(losses[-2:-1])
        logs, validates, saves = (
            step % every == 0 or step == options.steps
            for every in (options.log_every, options.validate_every, options.checkpoint_every)
        )
        if not (logs or validates or saves):
            continue
        shown["loss"] = float(np.mean(jax.device_get(losses)))
        if not math.isfinite(shown["loss"]):
            raise UserError(f"The loss is {shown['loss']} by step {step}. Try a lower optimizer.learning_rate.")
        rate = len(losses) * options.batch_size / (time.perf_counter() - clock)
        if validates and run.validation:
            scores = {"validation": validate(run.trained(state), run.validation, folder.path / PICTURE)}
            shown["d1"] = scores["validation"]["d1"]
        folder.log(step, loss=shown["loss"], images_per_second=round(rate, 1), **(scores if validates else {}))
        bar.set_postfix(shown, refresh=False)
        if bar.disable and validates:  # With no terminal to draw on, say something now and then.
            logger.info("Step %d: %s.", step, ", ".join(f"{name} {value:.3f}" for name, value in shown.items()))
        if saves:
            folder.save(state)
        losses, clock = [], time.perf_counter()
    return state, scores
