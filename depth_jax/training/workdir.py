"""A run's folder: its config, its log and its checkpoints."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import orbax.checkpoint as ocp
from jax.sharding import Sharding

from depth_jax.errors import UserError, some
from depth_jax.files import write_text
from depth_jax.model_file import FILE_NAME
from depth_jax.training.step import TrainState
from depth_jax.weights import flatten

FORMAT_VERSION = 1
PICTURE = "validation.png"
VIEWS = "views"
# These may differ when a run resumes, since the weights do not depend on them.
INCIDENTAL = ("train/checkpoint_every", "train/log_every", "train/validate_every", "data/path")


class Workdir:
    def __init__(self, path: Path, checkpoints: ocp.CheckpointManager) -> None:
        self.path, self._checkpoints, self._log = path, checkpoints, path / "metrics.jsonl"

    def restore(self, shapes: TrainState, sharding: Sharding) -> TrainState | None:
        """The latest checkpoint, if there is one. The log is cut back to match."""
        step = self._checkpoints.latest_step()
        lines = self._log.read_text().splitlines(keepends=True) if self._log.exists() else []
        write_text(self._log, "".join(x for x in lines if x.endswith("\n") and json.loads(x)["step"] <= (step or 0)))
        if step is None:
            return None
        target = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes)
        return self._checkpoints.restore(step, args=ocp.args.StandardRestore(target))

    def save(self, state: TrainState) -> None:
        self._checkpoints.save(int(state.step), args=ocp.args.StandardSave(state))

    def log(self, step: int, **values: Any) -> None:
        with self._log.open("a") as file:
            print(json.dumps({"step": step, **values}), file=file)


@contextlib.contextmanager
def open_workdir(path: Path, settings: dict[str, Any]) -> Iterator[Workdir]:
    """Claims `path` for a run with these settings. A folder that holds anything else is refused."""
    record = path / "config.json"
    if path.exists() and not record.exists() and (path.is_file() or any(p.name != ".lock" for p in path.iterdir())):
        raise UserError(f"{path} holds files that are not a run's. Choose a new or empty --workdir.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another run is using {path}. Wait for it, or choose another --workdir.") from None
    text = json.dumps({"format_version": FORMAT_VERSION, **settings}, indent=2)
    if not record.exists():
        write_text(record, text)
    with lock, ocp.CheckpointManager(path.resolve() / "checkpoints", options=_options()) as checkpoints:
        # A run that stopped before it had anything to lose may start again with other settings.
        has_results = checkpoints.all_steps() or any((path / name).exists() for name in (FILE_NAME, VIEWS))
        if has_results and (changes := _changes(json.loads(record.read_text()), json.loads(text))):
            raise UserError(f"{path} holds a different run: {some(changes)}. Choose another --workdir.")
        write_text(record, text)
        yield Workdir(path, checkpoints)


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    old, new = flatten(old), flatten(new)
    changed = [key for key in old if old[key] != new.get(key) and key.removeprefix("config/") not in INCIDENTAL]
    return [f"{key.replace('/', '.')} was {old[key]!r}, not {new.get(key)!r}" for key in changed]


def _options() -> ocp.CheckpointManagerOptions:
    return ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
