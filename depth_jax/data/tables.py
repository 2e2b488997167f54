"""The small text files that describe frames."""

import csv
import json
import math
import re
from pathlib import Path
from typing import Any

from depth_jax.errors import UserError

NUMBERS = ("depth_scale", "max_depth", "fx", "fy", "cx", "cy")


def read_table(path: Path, key: str) -> list[dict[str, str]]:
    """The non-empty rows below the first line that has a column `key`, by lower-case column name."""
    lines = _read_text(path).splitlines()
    for start, line in enumerate(lines):
        for delimiter in ",;\t|":
            header = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter), [])]
            if key in header:
                rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
                cells = ([cell.strip() for cell in row] for row in rows)
                return [dict(zip(header, row, strict=False)) for row in cells if any(row)]
    raise UserError(f"{path} has no header line with a column {key!r}.")


def read_list(path: Path, pattern: str, form: str) -> list[re.Match[str]]:
    """The first match on each line of a split list, in lower case, with "/" in paths and one space between fields."""
    rows = []
    for number, text in enumerate(_read_text(path).splitlines(), start=1):
        line = " ".join(re.sub(r"""[,;|"']""", " ", text.lower().replace("\\", "/")).split())
        if match := re.search(pattern, line):
            rows.append(match)
        elif line and rows and not line.startswith("#"):  # What comes before the first row is a title.
            raise UserError(f"Line {number} of {path} is {text!r}; expected {form}.")
    if not rows:
        raise UserError(f"{path} lists no frames; expected lines like {form}.")
    return rows


def read_settings(path: Path) -> dict[str, Any]:
    """The checked contents of a dataset.json."""
    try:
        settings = json.loads(_read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(settings, dict):
        raise UserError(f'{path} must hold an object, such as {{"depth_scale": 1000}}.')
    settings = {key.strip().lower(): value for key, value in settings.items() if value is not None}
    for key, value in settings.items():
        if key not in (*NUMBERS, "filled"):
            raise UserError(f"{path} has the unknown key {key!r}; the keys are {', '.join(NUMBERS)} and filled.")
        if key == "filled" and not isinstance(value, bool):
            raise UserError(f"{path} has filled = {value!r}; expected true or false.")
        if key in NUMBERS and not (type(value) in (int, float) and 0 < value < math.inf):
            raise UserError(f"{path} has {key} = {value!r}; expected a number above 0, without quotes.")
    return settings


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8.") from error
