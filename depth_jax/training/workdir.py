"""A run's folder: whose it is, and its checkpoints."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import filelock
import jax
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Sharding

from depth_jax.configs.base import DEFAULTS
from depth_jax.errors import UserError, some
from depth_jax.io.files import DRAFT, is_local, write_text
from depth_jax.model_file import FILE_NAME
from depth_jax.training import hosts
from depth_jax.training.step import TrainState
from depth_jax.weights import flatten

FORMAT_VERSION = 1
VIEWS, STAGES, SCALES = "views", "stages", "scales.json"
# These may differ when a run resumes, since the weights do not depend on them.
INCIDENTAL = (
    *("train/checkpoint_every", "train/log_every", "train/validate_every", "train/profile_steps"),
    *("data/path", "data/split_file", "data/guides", "train/kernels"),
)


class Checkpoints(ocp.checkpoint_managers.PreservationPolicy, contextlib.AbstractContextManager["Checkpoints"]):
    """The last two and the `best`. Each is written in the background and renamed into place."""

    def __init__(self, workdir: epath.Path, shapes: TrainState, sharding: Sharding) -> None:
        self.best: int | None = None
        self._path = (workdir.resolve() if is_local(workdir) else workdir) / "checkpoints"
        self._target = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes)
        options = ocp.CheckpointManagerOptions(preservation_policy=self, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(self._path, options=options)

    def __exit__(self, *_: object) -> None:
        with self._explained("write"):
            self._manager.close()

    @property
    def steps(self) -> Sequence[int]:
        return self._manager.all_steps()

    def restore(self, step: int) -> TrainState:
        self.wait()
        with self._explained(f"read step {step} of"):
            return self._manager.restore(step, args=ocp.args.StandardRestore(self._target))

    def save(self, state: TrainState) -> None:
        with self._explained("write"):
            self._manager.save(int(state.step), args=ocp.args.StandardSave(state))

    def wait(self) -> None:
        with self._explained("write"):
            self._manager.wait_until_finished()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> Sequence[bool]:
        return [info.step == self.best or index >= len(checkpoints) - 2 for index, info in enumerate(checkpoints)]

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            advice = (
                "Free some space and run the same command"
                if verb == "write"
                else "Delete only that step, and run again"
            )
            cause = str(error).partition("\n")[0].partition(" [")[0]
            raise UserError(
                f"Could not {verb} {self._path}: {cause}. Earlier checkpoints are intact. {advice}."
            ) from error


@contextlib.contextmanager
def claim(path: epath.Path, settings: dict[str, Any]) -> Iterator[None]:
    """Takes `path` for a run with these settings. A folder that holds anything else is refused."""
    with contextlib.ExitStack() as stack:
        with hosts.together():
            if hosts.is_leader():
                _check_ours(path)
                path.mkdir(parents=True, exist_ok=True)
                try:
                    if is_local(path):  # Buckets have no locks.
                        stack.enter_context(filelock.FileLock(path / ".lock").acquire(blocking=False))
                except filelock.Timeout:
                    raise UserError(f"Another run is using {path}. Wait for it, or choose another --workdir.") from None
                _record(path, {"format_version": FORMAT_VERSION, **settings})
        yield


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
            raise UserError(f"{path} holds a different run: {some(changes)}. Choose another --workdir.")
    write_text(record, text)


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    # A setting that is newer than the run had its default.
    old, new = flatten({"config": json.loads(json.dumps(DEFAULTS))}) | flatten(old), flatten(new)
    changed = [key for key in old if old[key] != new.get(key) and key.removeprefix("config/") not in INCIDENTAL]
    plainly = {"data/photos_and_depth": "its photos or depth maps have changed"}
    return [plainly.get(key, f"{key.replace('/', '.')} was {old[key]!r}, not {new.get(key)!r}") for key in changed]
