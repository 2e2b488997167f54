"""Predicting for files and folders, and naming and writing the results."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from depth_jax import pictures
from depth_jax.errors import UserError, choose
from depth_jax.files import replacing
from depth_jax.images import SUFFIXES, Depth


def _save_npy(path: Path, depth: Depth) -> None:
    with replacing(path) as draft:
        np.save(draft, depth)


def _save_color(path: Path, depth: Depth) -> None:
    limits = pictures.depth_range(depth)
    pictures.save_picture(path, pictures.with_scale_bar(pictures.colorize(depth, limits), limits))


OUTPUTS: dict[str, tuple[str, Callable[[Path, Depth], None]]] = {
    "color": ("_color.png", _save_color),
    "npy": (".npy", _save_npy),
}


def find_photos(inputs: Iterable[Path]) -> list[Path]:
    """The files given, and the photos directly inside the folders given, each once."""
    photos: dict[Path, Path] = {}
    for path in inputs:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        found = [path]
        if path.is_dir():
            found = sorted(p for p in path.iterdir() if p.suffix.lower() in SUFFIXES and not p.name.startswith("."))
        if not found:
            raise UserError(f"{path} holds no photos; looked for {', '.join(SUFFIXES)}.")
        photos |= {photo.resolve(): photo for photo in found}
    return list(photos.values())


def plan_outputs(photos: Sequence[Path], out: Path, kinds: Sequence[str]) -> dict[Path, dict[str, Path]]:
    """Each photo's output files by kind. Refuses a plan in which one would replace a photo or another output."""
    endings = {kind: choose("output", kind, OUTPUTS)[0] for kind in kinds}
    plan = {photo: {kind: out / (photo.stem + ending) for kind, ending in endings.items()} for photo in photos}
    owners = {str(photo.resolve()).casefold(): f"the input {photo}" for photo in photos}
    for photo, outputs in plan.items():
        for path in outputs.values():
            mine = f"the output for {photo}"
            if (owner := owners.setdefault(str(path.resolve()).casefold(), mine)) != mine:
                raise UserError(f"{path}, {mine}, would replace {owner}. Rename one, or use another --out for it.")
    return plan


def save_outputs(outputs: dict[str, Path], depth: Depth) -> None:
    for kind, path in outputs.items():
        OUTPUTS[kind][1](path, depth)
