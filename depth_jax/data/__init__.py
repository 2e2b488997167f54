"""Files -> a reader -> TFDS records -> batches on the device."""

import logging
import math
import os
from pathlib import Path

from depth_jax.data import rooms
from depth_jax.data.frames import Dataset, Example, Frame, Source
from depth_jax.data.layouts import READERS, photos
from depth_jax.errors import UserError, some
from depth_jax.io.files import PathLike

__all__ = ["Dataset", "Example", "Frame", "open_dataset"]

logger = logging.getLogger(__name__)


def open_dataset(
    path: PathLike,
    *,
    depth_scale: float | None = None,
    split_file: PathLike | None = None,
    truth: str | None = None,
    needs_depth: bool = True,
) -> Dataset:
    """Lists and checks the frames at `path`, in any known layout, without decoding them."""
    if not os.fspath(path):
        raise UserError(f"No data was given. Pass --data with a folder, or with {rooms.NAME}.")
    if match := rooms.PATTERN.fullmatch(os.fspath(path)):
        return rooms.generate(int(match["count"] or rooms.COUNT))
    if depth_scale is not None and not 0 < depth_scale < math.inf:
        raise UserError(f"The depth scale is {depth_scale}; expected units per metre, such as 1000 for millimetres.")
    root, listing = Path(path).expanduser().resolve(), Path(split_file).expanduser() if split_file else None
    for needed in (root, listing):
        if needed and not needed.exists():
            raise UserError(f"{needed} does not exist.")
    for read in [*READERS.values(), *([] if needs_depth else [photos.read])]:
        if dataset := read(Source(root, depth_scale, listing, truth)):
            for reason, names in dataset.left_out.items():
                logger.warning("Left out %d frames %s: %s.", len(names), reason, some(names, 3))
            return dataset
    raise UserError(f"{path} is in no known layout. Those are: {'; '.join(READERS)}.")
