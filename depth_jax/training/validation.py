"""Scores on held-out training scenes: which model a run keeps, and what it amounts to, in words."""

import dataclasses
import logging
from collections.abc import Callable, Mapping

import jax
import numpy as np

from depth_jax.data.frames import spread
from depth_jax.evaluation.calibration import with_calibrated_error
from depth_jax.evaluation.protocols import Predict
from depth_jax.evaluation.scoring import Scores, from_model, score
from depth_jax.inference.predictor import Predictor
from depth_jax.io import pictures
from depth_jax.io.images import Pixels
from depth_jax.models import TrainedModel
from depth_jax.training.run import Run
from depth_jax.training.sets import MOST_HELD_OUT, TrainingSet
from depth_jax.training.step import TrainState

logger = logging.getLogger(__name__)

ROWS = {"before": "before", "rescaled": "before, rescaled", "validation": "model", "mean_depth_map": "mean depth map"}
# On familiar scenes, fine-tuning forgets more than it learns, and part of the way is better than either end
# (Wortsman et al., 2022).
BLENDS = (0.2, 0.4, 0.7, 1.0)


def metric(run: Run) -> str:
    return run.task.objective.metric if run.task.objective else "rmse_log"  # AbsRel would favour guessing too near.


def error(run: Run, scores: Scores) -> float:
    return float(np.nan_to_num(scores[metric(run)] * (-1 if run.task.objective else 1), nan=np.inf))


def validate(run: Run, trained: TrainedModel) -> tuple[Scores, Pixels]:
    """The scores, and a picture of a few frames, with a column for the starting model if there is one."""
    if run.task.objective:
        return run.task.objective.score(trained, run.held_out)
    models = ({"before": run.starts["before"]} if run.starts else {}) | {"model": trained}
    columns = [from_model(Predictor(x, specialize=False)) for x in models.values()]
    shown = [example for part in run.sets for example in spread(part.held_out, 4)]
    rows = [(example.image, example.depth, *(predict(example) for predict in columns)) for example in shown]
    return _score(run, lambda _: columns[-1]), pictures.comparison(rows, [x.name for x in shown], list(models))


def _score(run: Run, predict: Callable[[TrainingSet], Predict]) -> Scores:
    """Of several sets, each has its scores under "sets", and counts alike in the means."""
    each = {part.split.name: score(predict(part), part.held_out) for part in run.sets if part.held_out}
    first = next(iter(each.values()))
    if not run.task.config.data.sets:
        return first
    totals = {key: sum(scores[key] for scores in each.values()) for key in first}
    return {key: x if isinstance(x, int) else x / len(each) for key, x in totals.items()} | {"sets": each}


def choose_model(run: Run, state: TrainState) -> tuple[TrainedModel, dict[str, Scores], Pixels | None]:
    """The best of a checkpoint, the starting model and blends of the two; its rivals' scores; and its picture."""
    trained, name = run.trained(state), f"step {int(state.step)}"
    if not run.task.objective and (run.has_several_shapes or (run.is_fine_tuning and not run.held_out)):
        trained = run.calibrated(trained)
    if not run.held_out:
        return trained, {}, None
    candidates = run.starts | {name: trained}
    for share in BLENDS if run.starts else ():
        blend = jax.tree.map(lambda a, b, t=share: a + t * (b - a), run.starts["before"].variables, trained.variables)
        label = f"{name}, calibrated" if share == 1 else f"a blend of the starting model with {share:.0%} of {name}"
        candidates[label] = run.calibrated(dataclasses.replace(trained, variables=blend))
    results = {name: validate(run, model) for name, model in candidates.items()}
    best = min(results, key=lambda name: error(run, results[name][0]))
    scores = {"validation": results[best][0]} | {name: results[name][0] for name in run.starts}
    if not run.task.objective:
        scores["mean_depth_map"] = _score(run, _mean_depth_map)
    if "error" in run.task.config.model.maps:
        candidates[best] = with_calibrated_error(candidates[best], [part.held_out for part in run.sets])
    kept = {"before": "the starting model", "rescaled": "the starting model, rescaled"}.get(best, best)
    why = "although it failed to beat the mean depth map" if has_failed(scores) else "the best on the held-out frames"
    logger.log(logging.WARNING if has_failed(scores) else logging.INFO, "Keeping %s, %s.", kept, why)
    return candidates[best], scores, results[best][1]


def _mean_depth_map(part: TrainingSet) -> Predict:
    """Each pixel's mean over the training frames, or the overall mean where none has a reading."""
    total = count = np.zeros(part.records[0]["depth"].shape, np.float32)
    for record in map(part.records.__getitem__, spread(range(len(part.records)), MOST_HELD_OUT)):
        total, count = total + record["depth"] * np.float32(record["depth_unit"]), count + (record["depth"] > 0)
    mean = np.where(count > 0, total / np.maximum(count, 1), total.sum() / max(count.sum(), 1))
    return lambda _: mean


def has_failed(scores: Mapping[str, Scores]) -> bool:
    return "mean_depth_map" in scores and scores["validation"]["rmse_log"] >= scores["mean_depth_map"]["rmse_log"]


def verdict(scores: Mapping[str, Scores]) -> str:
    if not scores:
        return "No frames were held out, so nothing says how good this model is. `depth-jax eval` scores it."
    if "mean_depth_map" not in scores:
        return "Training finished. These maps have no baseline to be set against."
    errors = {row: values["rmse_log"] for row, values in scores.items()}
    error = errors["validation"]

    def against(row: str) -> str:
        return f"its rmse_log is {error:.3f}, against {errors[row]:.3f}"

    if has_failed(scores):
        return (
            f"Training failed: the model is no better than ignoring the photo; {against('mean_depth_map')}. "
            "Train for longer or on more frames, and check the depth with `depth-jax prepare`."
        )
    if "rescaled" not in scores:
        return f"Training worked: the model beats the mean depth map; {against('mean_depth_map')}."
    start = min("before", "rescaled", key=errors.__getitem__)
    if error < errors[start]:
        return f"Fine-tuning helped: the model beats the starting one, rescaled or not; {against(start)}."
    kept = "with only its scale corrected" if start == "rescaled" else "as it was"
    return f"Fine-tuning did not help: no step beat the starting model, which was kept {kept}. More frames may help."
