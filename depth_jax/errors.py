"""Mistakes that a user can put right."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


class UserError(ValueError):
    """Its message is one line: what arrived, what was expected, and the way out."""


def choose(kind: str, name: str, known: Mapping[str, T]) -> T:
    """`known[name]`, or an error that lists the names."""
    if name not in known:
        raise UserError(f"Unknown {kind} {name!r}; choose from {', '.join(known)}.")
    return known[name]


def some(names: Sequence[object], shown: int = 5) -> str:
    """The first few of `names`, and how many more there are."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(map(str, names[:shown])) + more


def span(values: Sequence[float]) -> str:
    """The least and the most, or the one value."""
    return " to ".join(dict.fromkeys(f"{x:.1f}" for x in (min(values), max(values))))
