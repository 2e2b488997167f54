"""Writing files that are never seen half-written, on a disk or in a bucket."""

import contextlib
import os
import re
import secrets
import tempfile
from collections.abc import Iterator

from etils import epath

from depth_jax.errors import UserError

PathLike = str | os.PathLike[str]

DRAFT = re.compile(r"\.\d+\..+")  # The name of a file that `replacing` has not finished.


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[epath.Path]:
    """Yields a hidden sibling of `path` to write, which takes its place only if the block succeeds."""
    target = epath.Path(path)
    draft = target.parent / f".{os.getpid()}.{secrets.token_hex(4)}{target.suffix[:16]}"
    with explained(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def explained(path: PathLike) -> Iterator[None]:
    """Turns the system's failure to write `path` into a message."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Could not write {path}: {error.strerror or 'the disk may be full'}.") from error


def readable(name: str) -> str:
    """A file's name as text, even if an old system wrote it in Latin-1."""
    return re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), name)


def write_bytes(path: PathLike, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


def is_local(path: PathLike) -> bool:
    return "://" not in os.fspath(path)


@contextlib.contextmanager
def local_copy(path: PathLike) -> Iterator[str]:
    """For libraries that cannot read a bucket."""
    with tempfile.TemporaryDirectory() as folder:
        yield os.fspath(path if is_local(path) else epath.Path(path).copy(epath.Path(folder) / "copy"))
