"""Finding a layout's files, whichever of its folders the user named."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from depth_jax.data.frames import Source
from depth_jax.errors import UserError
from depth_jax.io.images import Depth, Pixels, open_image, read_photo
from depth_jax.io.maps import read_map, to_metres


def find(root: Path, pattern: str, levels: int) -> Iterator[Path]:
    """`root`, or the paths up to `levels` below it, whose names match. A match is not searched further."""
    if re.fullmatch(pattern, root.name, re.IGNORECASE):
        yield root
    elif levels and root.is_dir():
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        for entry in sorted(os.scandir(root), key=lambda entry: entry.name):
            if not entry.name.startswith((".", "__MACOSX")) and (matches(entry.name) or entry.is_dir()):
                yield from find(root / entry.name, pattern, levels - 1)


def refuse_list(source: Source, layout: str) -> None:
    if source.split_file:
        raise UserError(f"{layout} fixes its own splits. Leave out --split-file.")


def load_pair(
    photo: Path, depth: Path, scale: float, contents: tuple[bytes, bytes] | None = None
) -> tuple[Pixels, Depth]:
    """A photo and its depth map, from files or from their `contents`."""
    stored = read_map(depth, contents and contents[1])
    if stored.dtype == np.uint8 and scale > 100:
        raise UserError(f"{depth} has 8 bits, too few for {scale:g} units a metre. It was converted with loss.")
    with open_image(photo, contents and io.BytesIO(contents[0])) as image:
        return read_photo(image).pixels, to_metres(stored, scale)
