"""`reproduce`: every row of a paper's table, trained at one budget and scored on the same frames."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from etils import epath

from depth_jax.configs import changed, load_config, overridden
from depth_jax.data.records import DataDir
from depth_jax.errors import UserError, choose
from depth_jax.evaluation.comparison import set_against_first
from depth_jax.evaluation.reports import evaluate, open_split
from depth_jax.evaluation.scoring import Scores
from depth_jax.inference.predictor import Predictor
from depth_jax.io.files import PathLike, write_text
from depth_jax.io.ledger import Ledger
from depth_jax.models.summary import summarize
from depth_jax.reproduction.tables import TABLES
from depth_jax.reproduction.timing import milliseconds
from depth_jax.training.loop import train
from depth_jax.training.validation import has_failed

logger = logging.getLogger(__name__)


def reproduce(
    table: str,
    data: PathLike,
    workdir: PathLike,
    *,
    seeds: int = 1,
    rows: Sequence[str] = (),
    short: bool = False,
    overrides: Mapping[str, Any] | None = None,
    protocol: str | None = None,
    allow_subset: bool = False,
    split_file: PathLike | None = None,
    data_dir: DataDir = None,
) -> dict[str, Scores]:
    """Trains or resumes each of `rows`, by default all, with each seed, and scores them on the test frames.

    `short` takes a recipe for little data in place of the paper's, and `overrides` then change every row alike.
    A row holds what `compare` gives, its counts, its times on this "device", and the "paper"'s figures. "failed" says
    whether any of its runs lost to the mean depth map. The same is written to `workdir`/TABLE.json.
    """
    spec, folder = choose("table", table, TABLES), epath.Path(workdir).expanduser()
    if seeds < 1:
        raise UserError(f"--seeds is {seeds}; expected 1 or more.")
    figures = {row: choose(f"row of {table}", row, spec.rows) for row in rows or spec.rows}
    recipe, settings = spec.short if short else {}, {**(overrides or {}), "data.path": str(data)}
    configs = {row: overridden(changed(load_config(f"{spec.config}:{row}"), recipe), settings) for row in figures}
    counts, depth_scale = (
        {row: summarize(x) for row, x in configs.items()},
        next(iter(configs.values())).data.depth_scale,
    )
    scoring: Any = {"protocol": protocol or spec.protocol, "depth_scale": depth_scale or None, "split_file": split_file}
    open_split(data, "test", allow_subset=allow_subset, **scoring)  # A refusal comes now, not after the training.

    runs, failed, paths = {row: list[Scores]() for row in configs}, set[str](), {}
    for index in range(seeds):
        for row, config in configs.items():
            logger.info("%s, seed %d:", row, seed := config.seed + index)
            paths[row] = path = folder / table / f"{row}-{seed}"
            failed |= {row} if has_failed(train(changed(config, {"seed": seed}), path, data_dir=data_dir)) else set()
            runs[row].append(evaluate(path, data, each=True, allow_subset=allow_subset, data_dir=data_dir, **scoring))
    results, times = set_against_first(runs), milliseconds({row: Predictor.load(x) for row, x in paths.items()})
    for row, config in configs.items():
        results[row] |= counts[row] | times[row] | {"device": jax.devices()[0].device_kind, "failed": row in failed}
        results[row] |= {"steps": config.train.steps, "batch_size": config.train.batch_size}
        results[row]["paper"] = dict(zip(spec.columns, figures[row], strict=False))
    with Ledger().writing([report := folder / f"{table}.json"], f"reproduction of {table}"):
        write_text(report, json.dumps(results, indent=2) + "\n")
    return results
