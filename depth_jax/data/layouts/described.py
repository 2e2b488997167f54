"""What dataset.json and frames.csv say about a folder's frames."""

import logging
import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from depth_jax.data.frames import SPLITS
from depth_jax.errors import UserError, some
from depth_jax.io.images import SUFFIXES
from depth_jax.io.tables import number, read_object, read_table, truth_value

logger = logging.getLogger(__name__)

CAMERA = ("fx", "fy", "cx", "cy", "width", "height")
SETTINGS = ("depth_scale", "max_depth", *CAMERA)
# Each column of frames.csv, under the headings that people give it, the likeliest first.
COLUMNS = {
    "name": ("name", "filename", "file_name", "file", "image", "photo", "rgb", "path", "frame", "frame_id", "id"),
    "split": ("split", "set", "subset", "partition", "is_test", "is_train"),
    "scene": ("scene", "scene_id", "scene_name", "room", "room_id", "sequence", "drive"),
    **{key: (key,) for key in CAMERA},
    "fx": ("fx", "focal"),
}
_MEANT_FOR_US = re.compile(r"(frames|dataset|splits?|train|val|test|scenes|cameras?|intrinsics?|calib\w*)\..+", re.I)


class Entry(NamedTuple):
    """What is known of one frame."""

    split: str | None = None
    scene: str | None = None
    camera: Mapping[str, float] = {}  # Some of `CAMERA`.


def find_descriptions(root: Path) -> tuple[Path | None, Path | None]:
    """A folder's dataset.json and frames.csv, under those names or the ones that editors give them."""
    files, found = sorted(path for path in root.iterdir() if path.is_file()), []
    for pattern in (r"dataset\.json(\.txt|\.json)?", r"frames(\.csv|\.tsv|\.txt){1,2}"):
        matches = [path for path in files if re.fullmatch(pattern, path.name, re.IGNORECASE)]
        if len(matches) > 1:
            raise UserError(f"{root} has both {matches[0].name} and {matches[1].name}; remove one.")
        found.append(matches[0] if matches else None)
    unread = [path.name for path in files if _MEANT_FOR_US.fullmatch(path.name) and path not in found]
    for name in unread:
        for stem, wanted, path in zip(("dataset.", "frames."), ("dataset.json", "frames.csv"), found, strict=True):
            if name.lower().startswith(stem) and not path:
                raise UserError(f"{root / name} cannot be read. Save it as {wanted}, or move it away.")
    if unread:
        logger.warning("Not read: %s. Only frames.csv and dataset.json give splits and cameras.", some(unread))
    return found[0], found[1]


def read_settings(path: Path) -> dict[str, Any]:
    settings = read_object(path)
    for key, value in settings.items():
        if key not in (*SETTINGS, "filled"):
            raise UserError(f"{path} has the unknown key {key!r}; the keys are {', '.join(SETTINGS)} and filled.")
        settings[key] = (truth_value if key == "filled" else number)(value, f"{key} in {path}")
        if key not in ("filled", "cx", "cy") and not settings[key] > 0:
            raise UserError(f"{key} in {path} is {value!r}; expected a number above 0.")
    return settings


def read_entries(path: Path, names: Collection[str]) -> dict[str, Entry]:
    """Of every frame in `names`."""
    table = read_table(path, [heading for headings in COLUMNS.values() for heading in headings])
    headings, alike, entries = _headings(path, table), dict[str, list[str]](), dict[str, Entry]()
    for name in names:
        alike.setdefault(_loose(name), []).append(name)
    for row in table:
        cells = {column: row[heading] for column, heading in headings.items()}
        given = cells["name"]
        matches = [given] if given in names else alike.get(_loose(given), [])
        if not matches and next(iter(row.values())).startswith("#"):
            continue
        if len(matches) != 1:
            raise UserError(f"{path} lists {given!r}, which matches {some(matches) or 'no photo'}; expected one photo.")
        split = _split(cells["split"], headings["split"], f"{given} in {path}") if "split" in cells else None
        camera = {key: number(cells[key], f"{key} of {given} in {path}") for key in CAMERA if cells.get(key)}
        entry = Entry(split, cells.get("scene", "").lower() or None, camera)
        if entries.setdefault(matches[0], entry) != entry:
            raise UserError(f"{path} lists {given} twice, with different splits, scenes or cameras.")
    if unlisted := [name for name in names if name not in entries]:
        raise UserError(f"{path} has no row for {some(unlisted)}; list every photo.")
    named = {entry.split for entry in entries.values() if entry.scene}
    if blank := [name for name, entry in entries.items() if entry.split in named and not entry.scene]:
        raise UserError(f"{path} gives no scene for {some(blank)}, but does for others. Fill it in on every row.")
    return entries


def _headings(path: Path, table: list[dict[str, str]]) -> dict[str, str]:
    """Which heading each of `COLUMNS` has in this table. No other column is passed over in silence."""
    given = table[0].keys() if table else set[str]()
    headings = {column: next(h for h in known if h in given) for column, known in COLUMNS.items() if given & {*known}}
    if "name" not in headings:
        raise UserError(f"{path} has no header line with a column 'name', or no rows below it.")
    others = [heading for heading in given if heading not in headings.values()]
    for heading in others if "split" not in headings else ():
        if heading in SPLITS or any(row[heading].lower() in SPLITS for row in table):
            raise UserError(f"{path} has splits in a column headed {heading!r}; head it 'split', and name each split.")
    if others:
        logger.warning("Not read from %s: the columns %s. It takes %s.", path.name, some(others), ", ".join(COLUMNS))
    return headings


def _split(cell: str, heading: str, origin: str) -> str:
    if heading.startswith("is_"):
        return "test" if truth_value(cell, f"{heading} of {origin}") == (heading == "is_test") else "train"
    if cell.lower() not in SPLITS:
        raise UserError(f"The split of {origin} is {cell.lower()!r}; expected train, validation or test.")
    return SPLITS[cell.lower()]


def _loose(name: str) -> str:
    """Spreadsheets drop leading zeros, and people add the folder and the suffix."""
    path = PureWindowsPath(unicodedata.normalize("NFC", name))
    return (path.stem if path.suffix.lower() in SUFFIXES else path.name).lower().lstrip("0")
