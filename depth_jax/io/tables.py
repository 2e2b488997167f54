"""The small text files that describe frames, as people and their spreadsheets save them."""

import csv
import json
import math
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import charset_normalizer

from depth_jax.errors import UserError

MOST_BYTES = 200_000_000
MOST_TITLE_LINES = 100
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} has over {MOST_BYTES // 10**6} MB, which is the limit for a text file.")
    match = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1.0).best()
    if match is None or "\0" in str(match):
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return unicodedata.normalize("NFC", str(match).lstrip("\ufeff"))


def read_lines(path: Path) -> list[str]:
    return re.split(r"\r\n?|\n", read_text(path))


def column_name(text: str) -> str:
    """In lower case, with words joined by underscores."""
    return "_".join(re.findall(r"[^\W_]+", text.lower()))


def read_table(path: Path, columns: Collection[str]) -> list[dict[str, str]]:
    """The non-empty rows, by `column_name`, below the line that names the most of `columns`."""
    lines = read_lines(path)

    def cells(lines: list[str], delimiter: str) -> list[list[str]]:
        try:
            rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            return [[cell.strip() for cell in row] for row in rows]
        except csv.Error as error:
            raise UserError(f"{path} is not a readable table: {error}.") from error

    headers = {
        (start, delimiter): [column_name(cell) for cell in cells([line], delimiter)[0]]
        for start, line in enumerate(lines[:MOST_TITLE_LINES])
        for delimiter in ",;\t| "
    }
    # A title has spaces too, so they count as separators only if nothing else does better.
    start, delimiter = max(headers, key=lambda key: len({*headers[key]} & {*columns}) - 0.5 * (key[1] == " "))
    header = headers[start, delimiter]
    if repeated := [name for name in header if name in columns and header.count(name) > 1]:
        raise UserError(f"{path} has two columns headed {repeated[0]!r}; remove one.")
    rows = [row for row in cells(lines[start + 1 :], delimiter) if any(row) and [*map(column_name, row)] != header]
    if ragged := [row for row in rows if any(row[len(header) :]) and not row[0].startswith("#")]:
        raise UserError(f"{path} has more cells than its header line in the row {delimiter.join(ragged[0])!r}.")
    padded = (row + [""] * len(header) for row in rows)
    return [{name: cell for name, cell in zip(header, row, strict=False) if name} for row in padded]


def read_list(path: Path, pattern: str, form: str) -> list[re.Match[str]]:
    """The first match on each line of a split list, in lower case, with "/" in paths and one space between fields."""
    rows = []
    for number, text in enumerate(read_lines(path), start=1):
        line = " ".join(re.sub(r"""[,;|"']""", " ", text.lower().replace("\\", "/")).split())
        if not line or line.startswith("#"):
            continue
        if match := re.search(pattern, line):
            rows.append(match)
        elif rows or re.search(r"[a-z]\S*[/_]\d|\d[/_]\S*[a-z]|\.(jpg|png)", line):  # Otherwise it is a title.
            raise UserError(f"Line {number} of {path} is {text!r}; expected {form}, or # before a comment.")
    if not rows:
        raise UserError(f"{path} lists no frames; expected lines like {form}.")
    return rows


def read_object(path: Path) -> dict[str, Any]:
    """A JSON object, by `column_name` and without its nulls. Title lines may come before it."""
    text = read_text(path)
    start = re.search(r"^\s*[{\[]", text, re.MULTILINE)
    try:
        found = json.loads(text[start.start() if start else 0 :])
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be read as JSON.") from None
    if not isinstance(found, dict):
        raise UserError(f"{path} must hold a JSON object, in braces.")
    return {column_name(key): value for key, value in found.items() if value is not None}


def number(value: Any, origin: str) -> float:
    """Of JSON's own number, or of text with a decimal point or comma."""
    if isinstance(value, str) and re.fullmatch(r"\s*[1-9],000\s*|.*,.*[,.].*", value):
        raise UserError(f"{origin} is {value!r}; write it with no separator between thousands.")
    try:
        found = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        found = math.nan
    if isinstance(value, bool) or not math.isfinite(found):
        raise UserError(f"{origin} is {value!r}; expected a number.")
    return value if type(value) is int else found


def truth_value(value: Any, origin: str) -> bool:
    words = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0", ""), False)
    if str(value).strip().lower() not in words:
        raise UserError(f"{origin} is {value!r}; expected true or false.")
    return words[str(value).strip().lower()]
