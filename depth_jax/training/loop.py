"""`train`: from a config and a folder to a model file."""

import contextlib
import functools

import jax
from etils import epath
from ml_collections import ConfigDict

from depth_jax import runtime
from depth_jax.data.records import DataDir
from depth_jax.evaluation import Scores
from depth_jax.io.files import PathLike
from depth_jax.training import feed, finetuning, hosts, starting
from depth_jax.training.logbook import Logbook
from depth_jax.training.run import gather
from depth_jax.training.session import Session
from depth_jax.training.workdir import SCALES, STAGES, Checkpoints, claim


def train(config: ConfigDict, workdir: PathLike, *, data_dir: DataDir = None) -> dict[str, Scores]:
    """Trains to `config.train.steps`, from `workdir`'s latest checkpoint if it has one, and writes the model file.

    That model is the best on the held-out frames, or with none, the last. Returns its held-out scores as
    "validation", with those of the "mean_depth_map" and, after `config.init`, of the model "before" and of that
    model "rescaled". Those two are candidates as well.
    """
    path = epath.Path(workdir).expanduser()
    with hosts.together():
        run = gather(config, data_dir)
        weights = starting.given_weights(run)
        start = run.init if run.task.config.model.name != "guidenet" else None
        scales = start and finetuning.measure_scales(run.task, start, run.records)
    # This generator compiles much faster than the default, and initialisation draws from it hundreds of times.
    key, (whole, _) = jax.random.key(config.seed, impl="rbg"), hosts.shardings()
    initial_state = runtime.jit(run.task.initial_state, out_shardings=whole)
    shapes = initial_state.eval_shape(key, weights)
    with contextlib.ExitStack() as stack:
        stack.enter_context(claim(path, {"config": run.task.config.to_dict(), "data": run.data}))
        checkpoints = stack.enter_context(Checkpoints(path, shapes, whole))
        if latest := max(checkpoints.steps, default=None):
            state = checkpoints.restore(latest)
        else:
            weights |= starting.staged_weights(run, path / STAGES, functools.partial(train, data_dir=data_dir))
            state = initial_state(key, weights)
        if scales:
            run = run.with_scales(finetuning.kept_scales(scales, path / SCALES, is_resuming=bool(latest)))
        book = stack.enter_context(Logbook(path, latest)) if hosts.is_leader() else None
        session = Session(run, path, checkpoints, book)
        session.begin(latest)
        if state.step < config.train.steps:
            with feed.memory_explained(config):
                state = session.advance(state)
        return session.finish(state)
