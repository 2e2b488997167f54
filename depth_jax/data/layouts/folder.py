"""Photos and depth maps as files of their own: a user's folder, and what TUM, ScanNet and nerfstudio write."""

import collections
import dataclasses
import functools
import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from depth_jax.camera import TYPICAL_FOCAL, Camera, Size, fit_camera
from depth_jax.data.frames import Dataset, Frame, Source, spread, stamp
from depth_jax.data.layouts.described import CAMERA, Entry, find_descriptions, read_entries, read_settings
from depth_jax.data.layouts.search import load_pair
from depth_jax.errors import UserError, some
from depth_jax.io.files import readable
from depth_jax.io.images import SUFFIXES, open_image, orientation, upright_size
from depth_jax.io.maps import DEPTH_SUFFIXES, read_header
from depth_jax.io.tables import number, read_text

PHOTOS, DEPTHS = ("rgb", "images", "image", "color", "colour"), ("depth", "depths")
MILLIMETRES = 1000


class Pair(NamedTuple):
    photo: Path
    depth: Path
    entry: Entry = Entry()


def read(source: Source) -> Dataset | None:
    root = source.path
    if not (root.is_dir() and (child(root, "rgb") or child(root, *DEPTHS))):
        return None
    photo_folder, photos = _files(root, PHOTOS, SUFFIXES)
    depth_folder, depths = _files(root, DEPTHS, DEPTH_SUFFIXES)
    if alone := [photos[name].name for name in photos if name not in depths]:
        raise UserError(f"{depth_folder} has no file named like the photos {some(alone)}.")
    if alone := [depths[name].name for name in depths if name not in photos]:
        raise UserError(f"{photo_folder} has no photo named like the depth maps {some(alone)}.")
    return assemble(source, "own folder", [Pair(photos[name], depths[name]) for name in photos], _scannet(root))


def assemble(source: Source, layout: str, pairs: list[Pair], defaults: Mapping[str, Any], **options: Any) -> Dataset:
    """The checked frames. dataset.json and frames.csv override a layout's own `defaults` and entries."""
    names = [readable(pair.photo.stem) for pair in pairs]
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise UserError(f"{source.path} has several photos named {some(repeated)}; give each a name of its own.")
    settings_file, table_file = find_descriptions(source.path)
    settings = read_settings(settings_file) if settings_file else {}
    table_file = source.split_file or table_file
    entries = read_entries(table_file, dict.fromkeys(names)) if table_file else {}
    scale = source.depth_scale or settings.get("depth_scale") or defaults.get("depth_scale")

    frames, kinds, sizes = [], collections.defaultdict(list), dict[Camera, Size]()
    for name, (photo, depth, own) in zip(names, pairs, strict=True):
        (size, depth_size, is_float), entry = _check_pair(photo, depth, scale), entries.get(name, Entry())
        stated = [{k: x[k] for k in CAMERA if k in x} for x in (entry.camera, settings, own.camera, defaults)]
        try:
            camera = _camera(stated, size, sizes)
        except UserError as error:
            raise UserError(f"{photo}: {error}") from None
        load, stamped = functools.partial(load_pair, photo, depth, scale or 1.0), stamp(photo, depth, units=scale)
        frames.append(Frame(name, size, depth_size, camera, load, stamped, entry.split or own.split, entry.scene))
        kinds[depth.suffix.lower(), is_float].append((frames[-1], depth))
    if len({frame.camera.assumed for frame in frames}) > 1:
        unknown = [frame.name for frame in frames if frame.camera.assumed]
        raise UserError(f"{source.path} gives no fx for {some(unknown)}, but does for others. Give it for every frame.")
    _check_one_unit(kinds.values())
    truth = "filled" if settings.get("filled") else "raw"
    return Dataset(readable(source.path.name), layout, frames, settings.get("max_depth"), truth, **options)


def child(root: Path, *names: str) -> Path | None:
    """The first of `names` that `root` holds, in any letter case."""
    children = {path.name.lower(): path for path in sorted(root.iterdir())} if root.is_dir() else {}
    return next((children[name] for name in names if name in children), None)


def _files(root: Path, names: tuple[str, ...], suffixes: Collection[str]) -> tuple[Path, dict[str, Path]]:
    folder = child(root, *names)
    if not folder or not folder.is_dir():
        raise UserError(f"{root} has no {names[0]}/ folder; expected rgb/ and depth/ with matching file names.")
    return folder, files_in(folder, suffixes)


def files_in(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """By their names without a suffix."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        wanted = path.suffix.lower() in suffixes and not path.name.startswith(".")
        if wanted and files.setdefault(path.stem, path) != path:
            raise UserError(f"{files[path.stem]} and {path.name} are both the frame {path.stem}; remove one.")
    if not files:
        raise UserError(f"{folder} is empty; looked for {', '.join(suffixes)}.")
    return files


def _scannet(root: Path) -> dict[str, float]:
    """ScanNet's exporter writes the colour camera as a matrix, and depth in millimetres."""
    path = child(child(root, "intrinsic", "intrinsics") or root, "intrinsic_color.txt")
    if not path:
        return {}
    values = [number(word, f"A value in {path}") for word in re.findall(r"[^\s,;]+", read_text(path))]
    if len(values) not in (9, 16):
        raise UserError(f"{path} has {len(values)} numbers; expected a 3x3 or 4x4 matrix.")
    row = math.isqrt(len(values))
    return {"fx": values[0], "fy": values[row + 1], "cx": values[2], "cy": values[row + 2], "depth_scale": MILLIMETRES}


def _check_pair(photo: Path, depth: Path, scale: float | None) -> tuple[Size, Size, bool]:
    """From their headers alone: both sizes, and whether the depth is in floats."""
    with open_image(photo) as image:
        turn, size = orientation(image), upright_size(image)
    header = read_header(depth)
    if not (scale or header.is_float):
        raise UserError(
            f"{depth} holds integers of no stated unit. Pass --depth-scale, or put depth_scale in dataset.json: "
            "units per metre, such as 1000 for millimetres."
        )
    if len(header.size) != 2 or not math.isclose(size[0] * header.size[1], size[1] * header.size[0], rel_tol=0.02):
        raise UserError(f"{depth} is {header.size} but its photo is {size}; both must show the same view.")
    if turn != 1 and header.orientation == 1 and (turn <= 4 or size[0] == size[1]):
        raise UserError(
            f"{photo} has an EXIF rotation and {depth.name} has none, so either way up is possible. "
            "Save both upright, with no such tag."
        )
    return size, (header.size[0], header.size[1]), header.is_float


def _camera(stated: list[dict[str, float]], size: Size, sizes: dict[Camera, Size]) -> Camera:
    """From the most specific source that has a focal length. `sizes` notes the photos that shared cameras were for."""
    first = next((index for index, values in enumerate(stated) if values.keys() & {"fx", "fy"}), len(stated))
    values = functools.reduce(lambda near, far: far | near, stated[: first + 1])
    if ("width" in values) != ("height" in values):
        raise UserError("Its camera has only one of width and height; give both.")
    own = (round(values["height"]), round(values["width"])) if "width" in values else None
    focal = values.get("fx", values.get("fy"))
    camera = Camera.centred(
        TYPICAL_FOCAL * max(own or size) if focal is None else focal, own or size, assumed=not focal
    )
    given: dict[str, Any] = {key: values[key] for key in ("fy", "cx", "cy") if key in values}
    if first and focal and not own and sizes.setdefault(Camera(focal, focal, 0, 0), size) != size:
        raise UserError("It differs in size from other photos, so one fx cannot fit both. State a width and a height.")
    return fit_camera(dataclasses.replace(camera, **given, size=own), size)


def _check_one_unit(kinds: Collection[list[tuple[Frame, Path]]]) -> None:
    """One scale serves every kind of depth file, so PNGs in millimetres and floats in metres cannot both be right."""
    typical = {}
    for kind in kinds if len(kinds) > 1 else ():
        if medians := [np.median(x[x > 0]) for frame, _ in spread(kind, 5) if (x := frame.load()[1]).any()]:
            typical[float(np.median(medians))] = [depth.name for _, depth in kind]
    if typical and max(typical) > 20 * min(typical):
        near, far = (f"{some(typical[x], 2)} at {x:.3g} m" for x in (min(typical), max(typical)))
        raise UserError(f"The depth files' units disagree: one scale puts {near}, but {far}. Save them all one way.")
