"""Which files a command may replace: those that it wrote itself, for the same input, and that have not changed since.

Each folder of outputs has a ledger, with a line of JSON for every file written there.
"""

import contextlib
import hashlib
import json
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from etils import epath

from depth_jax.errors import UserError
from depth_jax.io.files import PathLike, explained, is_local

NAME = ".depth-jax.jsonl"
FRAME = re.compile(r"\d{6,}\.(png|ply)")  # In a folder that holds a video's outputs.


def content_of(path: PathLike) -> str:
    """Identifies an input file, wherever it is moved to."""
    with epath.Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def frames_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if FRAME.fullmatch(path.name))


class Ledger:
    """With `overwrite`, any file may be replaced."""

    def __init__(self, *, overwrite: bool = False) -> None:
        self._overwrite, self._lock = overwrite, threading.Lock()
        self._folders: dict[Path, dict[str, Any]] = {}

    def check(self, paths: Iterable[PathLike], source: str) -> None:
        """Refuses unless every path is free, or holds what was written for the input that `source` identifies."""
        for path in () if self._overwrite else paths:
            if not is_local(path):  # A bucket keeps no ledger.
                is_foreign = epath.Path(path).exists()
            elif is_foreign := (state := _state(Path(path))) is not None:
                entry = self._entries(Path(path).parent).get(Path(path).name, {})
                is_foreign = (entry.get("source"), entry.get("state")) != (source, state)
            if is_foreign:
                raise UserError(
                    f"{path} exists, and is not what depth-jax wrote for this input. "
                    "Write somewhere else, or pass --overwrite to replace it."
                )

    @contextlib.contextmanager
    def writing(self, paths: Iterable[PathLike], source: str, **facts: Any) -> Iterator[dict[str, Any]]:
        """Checks `paths`, then enters those that the block writes, with `facts` and whatever it adds to them."""
        self.check(paths := list(paths), source)
        before = {Path(path): _state(Path(path)) for path in paths if is_local(path)}
        try:
            yield facts
        finally:
            for path, old in before.items():
                if (state := _state(path)) not in (None, old):
                    self._enter(path, {"file": path.name, **facts, "source": source, "state": state})

    def _entries(self, folder: Path) -> dict[str, Any]:
        with self._lock:
            if folder not in self._folders:
                self._folders[folder] = entries = {}
                for line in (folder / NAME).read_bytes().splitlines() if (folder / NAME).is_file() else ():
                    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):  # Cut short, perhaps.
                        entry = json.loads(line)
                        entries[entry["file"]] = entry
            return self._folders[folder]

    def _enter(self, path: Path, entry: dict[str, Any]) -> None:
        with self._lock, explained(path.parent / NAME), (path.parent / NAME).open("a") as file:
            file.write(json.dumps(entry) + "\n")
            self._folders.get(path.parent, {})[path.name] = entry


def _state(path: Path) -> str | None:
    """Changes whenever the file does, or a folder's frames do. None if there is nothing to lose."""
    with explained(path):
        files = frames_in(path) if path.is_dir() else [path] if path.exists() else []
        stats = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]
    return hashlib.sha256(repr(stats).encode()).hexdigest()[:16] if stats else None
