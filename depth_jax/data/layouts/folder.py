"""A user's own folder: rgb/ and depth/ with matching names, and optionally frames.csv and dataset.json."""

import dataclasses
import functools
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from depth_jax.camera import TYPICAL_FOCAL, Camera, Size
from depth_jax.data.frames import SPLITS, Dataset, Frame, Source, stamp
from depth_jax.data.tables import read_settings, read_table
from depth_jax.errors import UserError, some
from depth_jax.images import SUFFIXES, Depth, Pixels, open_image, read_photo, upright_size
from depth_jax.maps import read_map, to_metres

DEPTH_SUFFIXES = (".npy", ".png", ".tif", ".tiff")


def read(source: Source) -> Dataset | None:
    root = source.path
    if not (root.is_dir() and (_child(root, "rgb") or _child(root, "depth"))):
        return None
    photos, depths = _files(root, "rgb", SUFFIXES), _files(root, "depth", DEPTH_SUFFIXES)
    if alone := [photos[name].name for name in photos if name not in depths]:
        raise UserError(f"{root / 'depth'} has no file named like the photos {some(alone)}.")
    if alone := [depths[name].name for name in depths if name not in photos]:
        raise UserError(f"{root / 'rgb'} has no photo named like the depth maps {some(alone)}.")
    settings_file, table_file = _child(root, "dataset.json"), source.split_file or _child(root, "frames.csv")
    settings = read_settings(settings_file) if settings_file else {}
    scale = source.depth_scale or settings.get("depth_scale")
    rows = _rows(table_file, photos) if table_file else dict.fromkeys(photos, (None, None))

    frames: list[Frame] = []
    for name, photo in photos.items():
        size, depth_size = _sizes(photo, depths[name], scale)
        if "fx" in settings and frames and size != frames[0].size:
            raise UserError(
                f"{photo} is {size}, unlike {frames[0].name}'s {frames[0].size}, so dataset.json's fx cannot fit both."
            )
        load = functools.partial(_load, photo, depths[name], scale or 1.0)
        stamped = stamp(photo, depths[name], scale=scale)
        frames.append(Frame(name, size, depth_size, _camera(settings, size), load, stamped, *rows[name]))
    truth = "filled" if settings.get("filled") else "raw"
    return Dataset(root.name, "own folder", frames, settings.get("max_depth"), truth)


def _child(root: Path, name: str) -> Path | None:
    return next((path for path in sorted(root.iterdir()) if path.name.lower() == name), None)


def _files(root: Path, name: str, suffixes: Collection[str]) -> dict[str, Path]:
    folder = _child(root, name)
    if not folder or not folder.is_dir():
        raise UserError(f"{root} has no {name}/ folder; expected rgb/ and depth/ with matching file names.")
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        wanted = path.suffix.lower() in suffixes and not path.name.startswith(".")
        if wanted and files.setdefault(path.stem, path) != path:
            raise UserError(f"{files[path.stem]} and {path.name} are both the frame {path.stem}; remove one.")
    if not files:
        raise UserError(f"{folder} is empty; looked for {', '.join(suffixes)}.")
    return files


def _rows(path: Path, names: Collection[str]) -> dict[str, tuple[str | None, str | None]]:
    """Each frame's split and scene."""

    def loose(name: str) -> str:  # Spreadsheets drop leading zeros, and people add the suffix.
        return (Path(name).stem if Path(name).suffix.lower() in SUFFIXES else name).lower().lstrip("0")

    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(loose(name), []).append(name)
    table, rows = read_table(path, "name"), dict[str, tuple[str | None, str | None]]()
    has_splits = any("split" in row for row in table)
    if not has_splits and (columns := {key for row in table for key, cell in row.items() if cell.lower() in SPLITS}):
        raise UserError(f"{path} has splits in a column headed {min(columns)!r}; head it 'split'.")
    for row in table:
        given, split = row.get("name", ""), row.get("split", "").lower()
        matches = [given] if given in names else alike.get(loose(given), [])
        if len(matches) != 1:
            raise UserError(f"{path} lists {given!r}, which matches {some(matches) or 'no photo'}; expected one photo.")
        if has_splits and split not in SPLITS:
            raise UserError(f"{path} puts {given} in the split {split!r}; expected train, validation or test.")
        entry = SPLITS.get(split), row.get("scene", "").lower() or None
        if rows.setdefault(matches[0], entry) != entry:
            raise UserError(f"{path} lists {given} twice, with different splits or scenes.")
    if unlisted := [name for name in names if name not in rows]:
        raise UserError(f"{path} has no row for {some(unlisted)}; list every photo.")
    return rows


def _sizes(photo: Path, depth: Path, scale: float | None) -> tuple[Size, Size]:
    """Checks a pair from its headers alone."""
    with open_image(photo) as image:
        size = upright_size(image)
    if depth.suffix.lower() == ".npy":
        array = read_map(depth)
        depth_size, is_float = array.shape, np.issubdtype(array.dtype, np.floating)
    else:
        with open_image(depth) as image:
            if len(image.getbands()) > 1 or image.mode == "P":
                raise UserError(f"{depth} is a colour picture; expected one channel of depth values.")
            depth_size, is_float = (image.height, image.width), image.mode == "F"
    if not (scale or is_float):
        raise UserError(
            f"{depth} holds integers of no stated unit. Pass --depth-scale, or put depth_scale in dataset.json: "
            "units per metre, such as 1000 for millimetres."
        )
    if len(depth_size) != 2 or not math.isclose(size[0] * depth_size[1], size[1] * depth_size[0], rel_tol=0.02):
        raise UserError(f"{depth} is {depth_size} but its photo is {size}; both must show the same view.")
    return size, depth_size


def _camera(settings: dict[str, Any], size: Size) -> Camera:
    focal = settings.get("fx") or settings.get("fy")
    camera = Camera.centred(focal or TYPICAL_FOCAL * max(size), size, assumed=not focal)
    return dataclasses.replace(camera, **{key: settings[key] for key in ("fx", "fy", "cx", "cy") if key in settings})


def _load(photo: Path, depth: Path, scale: float) -> tuple[Pixels, Depth]:
    return read_photo(photo).pixels, to_metres(read_map(depth), scale)
