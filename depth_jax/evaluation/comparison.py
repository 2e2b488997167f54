"""Several models on the same frames, and how far to believe each one's difference from the first."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from depth_jax.errors import UserError
from depth_jax.evaluation.protocols import PROTOCOLS
from depth_jax.evaluation.reports import evaluate
from depth_jax.evaluation.scoring import Scores, columns_of, means
from depth_jax.io.files import PathLike, write_text
from depth_jax.io.ledger import Ledger

RESAMPLES = 1000
FEWEST_SCENES = 5  # Resampling fewer would give an interval that is far too narrow.


def compare(
    models: Sequence[PathLike],
    data: PathLike,
    *,
    predictions: Sequence[PathLike] = (),
    report: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Scores]:
    """Scores `models` and then folders of `predictions`, with the `options` of `evaluate`. See `set_against_first`."""
    sources: Any = [("model", os.fspath(x)) for x in models] + [("predictions", os.fspath(x)) for x in predictions]
    if len({name for _, name in sources}) < max(len(sources), 2):
        raise UserError(f"Got {', '.join(name for _, name in sources)} to compare; give two or more, each once.")
    with Ledger(overwrite=overwrite).writing([report] if report else [], repr((sources, os.fspath(data)))):
        runs = {name: [evaluate(data=data, each=True, **options | {kind: name})] for kind, name in sources}
        table = set_against_first(runs)
        if report:
            write_text(report, json.dumps(table, indent=2) + "\n")
    return table


def set_against_first(runs: Mapping[str, Sequence[Scores]]) -> dict[str, Scores]:
    """Each entry's scores, as the mean over its runs, which `evaluate(..., each=True)` gave.

    All but the first gain a "difference" from it in each score, and its 95% "interval". Frames of one scene err
    together, so whole scenes are resampled, the same ones for every entry. An entry's runs are resampled too.
    """
    (first, *_), rng = next(iter(runs.values())), np.random.default_rng(0)
    protocol, frames = PROTOCOLS[first["protocol"]], [row for row in first["each"] if row["pixels"]]
    if len({tuple(row["name"] for row in scores["each"]) for own in runs.values() for scores in own}) > 1:
        raise UserError("These were scored on different frames, as runs that held out different scenes are.")
    names, scene = np.unique([row["scene"] or row["name"] for row in frames], return_inverse=True)
    counts = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    keys = [key for key in columns_of(frames, protocol) if key in first]

    def resampled(scores: Scores) -> np.ndarray:
        columns = columns_of(scores["each"], protocol)
        draws = (np.repeat(np.arange(len(frames)), count[scene]) for count in counts)
        found = (means({key: x[draw] for key, x in columns.items()}, protocol) for draw in draws)
        return np.array([[row[key] for key in keys] for row in found], float)

    table: dict[str, Scores] = {}
    for name, own in runs.items():
        values = np.array([[scores[key] for key in keys] for scores in own], float).mean(0)
        shares = rng.multinomial(len(own), np.full(len(own), 1 / len(own)), RESAMPLES) / len(own)
        draws = np.einsum("rs,srk->rk", shares, [*map(resampled, own)])
        entry = {key: x for key, x in own[0].items() if key != "each"} | {"runs": len(own), "scenes": len(names)}
        if not table:
            first_values, first_draws = values, draws
        else:
            entry["difference"] = _named(keys, values - first_values)
            if len(names) >= FEWEST_SCENES:
                entry["interval"] = _named(keys, np.percentile(draws - first_draws, (2.5, 97.5), axis=0).T)
        table[name] = entry | _named(keys, values)
    return table


def _named(keys: Sequence[str], values: np.ndarray) -> dict[str, Any]:
    return {key: None if np.isnan(x).any() else x.tolist() for key, x in zip(keys, values, strict=True)}
