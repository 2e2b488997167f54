"""The sky, which no sensor measures, as a map that records hold beside depth."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from depth_jax.camera.checks import are_proportional
from depth_jax.data.frames import Frame, stamp
from depth_jax.errors import UserError
from depth_jax.io.maps import Maps, check_map, read_header, read_map

UNKNOWN, SOLID, SKY = range(3)  # The map's values.


def with_sky(frames: Sequence[Frame], folder: Path | None) -> list[Frame]:
    """Each frame gains the map "sky": from `folder`/NAME.png, or with no such file, unknown throughout."""
    if folder and not folder.is_dir():
        raise UserError(f"data.sky is {folder}, which is not a folder.")

    def add(frame: Frame) -> Frame:
        masks = [path] if folder and (path := folder / f"{frame.name}.png").is_file() else []
        if masks and not are_proportional(size := read_header(path).size, frame.size):  # type: ignore[arg-type]
            raise UserError(f"{path} is {size} but its photo is {frame.size}; both must show the same view.")
        load = functools.partial(_load, frame.load_maps, *masks)
        return dataclasses.replace(frame, stamp=frame.stamp + stamp(*masks, sky=True), load_maps=load)

    return [add(frame) for frame in frames]


def _load(others: Callable[[], Maps], mask: Path | None = None) -> Maps:
    sky = np.where(check_map(read_map(mask), mask), SKY, SOLID) if mask else np.full((1, 1), UNKNOWN)
    return others() | {"sky": sky.astype(np.uint8)}
