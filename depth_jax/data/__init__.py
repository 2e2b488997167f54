"""Files -> a reader -> TFDS records -> batches on the device."""

import os
from pathlib import Path

from depth_jax.data import rooms
from depth_jax.data.folder import read_folder
from depth_jax.data.frames import Dataset, Example, Frame
from depth_jax.errors import UserError

__all__ = ["Dataset", "Example", "Frame", "open_dataset"]


def open_dataset(path: str | os.PathLike[str], *, depth_scale: float | None = None) -> Dataset:
    """Lists and checks the frames at `path`, without decoding them."""
    if not str(path):
        raise UserError(f"No data was given. Pass --data with a folder, or with {rooms.NAME}.")
    if match := rooms.PATTERN.fullmatch(str(path)):
        return rooms.generate(int(match["count"] or rooms.COUNT))
    return read_folder(Path(path).expanduser(), depth_scale)
