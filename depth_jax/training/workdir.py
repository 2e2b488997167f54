"""A run's folder: whose it is, and its checkpoints."""

import contextlib
import fnmatch
import json
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import filelock
import jax
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Sharding

from depth_jax.configs.base import DEFAULTS
from depth_jax.errors import UserError, some
from depth_jax.io.files import DRAFT, is_local, write_text
from depth_jax.models import flatten
from depth_jax.models.files import FILE_NAME
from depth_jax.training import hosts
from depth_jax.training.step import TrainState

FORMAT_VERSION = 2
VIEWS, STAGES = "views", "stages"
VERSION_1_FIELDS = "step", "learnt", "held", "optimizer"  # Its checkpoints' names for those of `TrainState`.
# These may differ when a run resumes, since the weights do not depend on them.
INCIDENTAL = (
    *("train/checkpoint_every", "train/log_every", "train/validate_every", "train/profile_steps"),
    *("data/path", "data/split_file", "data/guides", "data/sky", "data/sets/*/path", "train/kernels", "format_version"),
)


class Checkpoints(contextlib.AbstractContextManager["Checkpoints"]):
    """The last two, and the one with the least held-out error. Each is written in the background."""

    def __init__(self, workdir: epath.Path, shapes: TrainState, sharding: Sharding) -> None:
        self._path = (workdir.resolve() if is_local(workdir) else workdir) / "checkpoints"
        self._shapes, self._sharding = shapes, sharding
        policies, error = ocp.checkpoint_managers, operator.itemgetter("error")
        policy = policies.AnyPreservationPolicy(
            [policies.LatestN(n=2), policies.BestN(get_metric_fn=error, reverse=True, n=1)]
        )
        options = ocp.CheckpointManagerOptions(preservation_policy=policy, best_fn=error, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(
            self._path, options=options, item_handlers=ocp.StandardCheckpointHandler()
        )

    def __exit__(self, *_: object) -> None:
        with self._explained("write"):
            self._manager.close()

    @property
    def steps(self) -> Sequence[int]:
        return self._manager.all_steps()

    def best(self, logged: Mapping[int, float]) -> int:
        """The step with the least error, or the last. Version 1 kept its errors only in the log."""
        errors = dict(logged) | {step: x["error"] for step in self.steps if (x := self._manager.metrics(step))}
        return min(sorted(self.steps, reverse=True), key=lambda step: errors.get(step, math.inf))

    def restore(self, step: int) -> TrainState:
        """Arrays are matched by their order, so it does not matter how optax nests its state."""
        self.wait()
        with self._explained(f"read step {step} of"):
            stored = self._manager.item_metadata(step).tree
            target = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._sharding), stored)
            tree = self._manager.restore(step, args=ocp.args.StandardRestore(target))
        leaves = jax.tree.leaves(
            [tree[name] for name in (VERSION_1_FIELDS if "learnt" in tree else TrainState._fields)]
        )
        if [x.shape for x in leaves] != [x.shape for x in jax.tree.leaves(self._shapes)]:
            raise UserError(f"The model's variables are not those in {self._path}. Has its plugin changed?")
        return jax.tree.unflatten(jax.tree.structure(self._shapes), leaves)

    def save(self, state: TrainState, error: float) -> None:
        with self._explained("write"):
            self._manager.save(int(state.step), args=ocp.args.StandardSave(state), metrics={"error": error})

    def wait(self) -> None:
        with self._explained("write"):
            self._manager.wait_until_finished()

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, AttributeError) as error:
            advice = "Free some space" if verb == "write" else "Delete only that step"
            cause = str(error).partition("\n")[0].partition(" [")[0]
            raise UserError(
                f"Could not {verb} {self._path}: {cause}. Earlier checkpoints are intact. {advice}, and run again."
            ) from error


@contextlib.contextmanager
def claim(path: epath.Path, settings: dict[str, Any]) -> Iterator[None]:
    """Takes `path` for a run with these settings. A folder that holds anything else is refused."""

    def take(stack: contextlib.ExitStack) -> None:
        _check_ours(path)
        path.mkdir(parents=True, exist_ok=True)
        try:
            if is_local(path):  # Buckets have no locks.
                stack.enter_context(filelock.FileLock(path / ".lock").acquire(blocking=False))
        except filelock.Timeout:
            raise UserError(f"Another run is using {path}. Wait for it, or choose another --workdir.") from None
        _record(path, {"format_version": FORMAT_VERSION, **settings})

    with contextlib.ExitStack() as stack:
        hosts.on_leader(take, stack)
        yield


def kept_gain(workdir: epath.Path, measured: float, *, is_resuming: bool) -> float:
    """The gain that the run began with, which other hardware would not measure to the last bit."""
    path = workdir / "scales.json"
    hosts.on_leader(
        lambda: None if is_resuming and path.exists() else write_text(path, json.dumps({"training": measured}))
    )
    try:
        return float(json.loads(path.read_text())["training"])
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise UserError(f"{path} is damaged. Delete it to have the gain measured again.") from error


def _check_ours(path: epath.Path) -> None:
    is_new = path.exists() and not (path / "config.json").exists()
    if is_new and (not path.is_dir() or any(p.name != ".lock" and not DRAFT.fullmatch(p.name) for p in path.iterdir())):
        raise UserError(f"{path} holds files that are not a run's. Choose a new or empty --workdir.")


def _record(path: epath.Path, settings: dict[str, Any]) -> None:
    record, text = path / "config.json", json.dumps(settings, indent=2)
    if record.exists():
        try:
            old = json.loads(record.read_text())
            version = old["format_version"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UserError(f"{path} holds files that are not a run's. Choose a new or empty --workdir.") from None
        if version > FORMAT_VERSION:
            raise UserError(f"{path} has format version {version}; upgrade depth-jax to open it.")
        # A run that stopped before it had anything to lose may start again with other settings.
        saved = any(p.name.isdigit() for p in path.glob("checkpoints/*"))
        has_results = saved or any((path / name).exists() for name in (FILE_NAME, VIEWS, STAGES))
        if has_results and (changes := _changes(old, json.loads(text))):
            raise UserError(
                f"{path} holds a different run: {some(changes)}. Choose another --workdir, and to go on from this "
                f"run's model, pass --init {path}."
            )
    write_text(record, text)


def _is_incidental(key: str) -> bool:
    return any(fnmatch.fnmatchcase(key.removeprefix("config/"), pattern) for pattern in INCIDENTAL)


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    # A setting that is newer than the run had its default.
    old, new = flatten({"config": json.loads(json.dumps(DEFAULTS))}) | flatten(old), flatten(new)
    old = {key: None for key in new if key.startswith("config/")} | old
    old["config/train/steps"] = max(x["config/train/steps"] for x in (old, new))  # A run may be extended.
    changed = [key for key in old if old[key] != new.get(key) and not _is_incidental(key)]
    plainly = {"data/photos_and_depth": "its photos or depth maps have changed"}
    return [plainly.get(key, f"{key.replace('/', '.')} was {old[key]!r}, not {new.get(key)!r}") for key in changed]
