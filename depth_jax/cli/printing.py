"""Scores and counts as tables of text."""

from collections.abc import Mapping, Sequence
from typing import Any

from depth_jax.evaluation.comparison import FEWEST_SCENES
from depth_jax.evaluation.metrics import UNITS
from depth_jax.evaluation.protocols import PROTOCOLS

Rows = Mapping[str, Mapping[str, Any]]

COSTS = {
    "parameters": ("parameters", ","),
    "decoder_parameters": ("decoder's", ","),
    "paper_decoder_parameters": ("paper's", ","),
    "decoder_operations": ("decoder's operations", ","),
    "paper_decoder_operations": ("paper's", ","),
    "ms": ("ms", ".3g"),
    "decoder_ms": ("decoder's", ".3g"),
}


def method(scores: Mapping[str, Any]) -> None:
    empty = f" ({scores['empty_images']} more have no valid depth)" if scores["empty_images"] else ""
    parts = [
        f"{scores['truth']} truth",
        PROTOCOLS[scores["protocol"]].pixels,
        "between {:g} and {:g} m".format(*scores["cap"]) if scores["cap"] else "no cap",
        "pooled" if scores["pooled"] else "per image",
        "no rescaling" if scores["align"] == "none" else f"{scores['align']} alignment, so not metric",
        "flip averaging" if scores["flip"] else "no flipping",
        *["refined"] * scores["refine"],
        *[f"given {scores['known_points']} points of the truth, which are not scored"] * bool(scores["known_points"]),
    ]
    print(f"{scores['protocol']} on {scores['images']} {scores['split']} frames{empty}: {', '.join(parts)}.")


def scores(rows: Rows, keys: Sequence[str] = ()) -> None:
    """By default, every score. Under a row come any difference from the first, and any figures of a paper."""
    (first_name, first), *_ = rows.items()
    keys = keys or [key for key, value in first.items() if isinstance(value, float)]
    lines = [["", *(f"{key} ({UNITS[key]})" if key in UNITS else key for key in keys)]]
    for name, row in rows.items():
        under = {"  difference": row.get("difference")}
        for end, label in enumerate(("    from", "    to")):
            under[label] = {key: x and x[end] for key, x in row.get("interval", {}).items()}
        for label, values in ({name: row} | under | {"  paper": row.get("paper")}).items():
            if values:
                lines.append([label, *(_cell(values.get(key), "+.3f" if label in under else ".3f") for key in keys)])
    table(lines)
    if len(rows) > 1 and "scenes" in first:
        units = f"{first['scenes']} scenes" + f" and {first['runs']} seeds" * (first["runs"] > 1)
        if first["scenes"] < FEWEST_SCENES:
            print(f"Differences are from {first_name}. An interval needs {FEWEST_SCENES} scenes; these are {units}.")
        else:
            print(f"Differences are from {first_name}. Their 95% intervals come from resampling the {units}.")


def costs(rows: Rows) -> None:
    keys = [key for key in COSTS if any(key in row for row in rows.values())]
    lines = [[name, *(_cell(row.get(key), COSTS[key][1]) for key in keys)] for name, row in rows.items()]
    table([["", *(COSTS[key][0] for key in keys)], *lines])


def table(rows: Sequence[Sequence[str]]) -> None:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print(name.ljust(first), *(cell.rjust(width) for cell, width in zip(cells, widths, strict=True)), sep="  ")


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
