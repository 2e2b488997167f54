"""Scores on held-out training scenes, beside the score of ignoring the photo."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from depth_jax.data import Example
from depth_jax.data.encoding import Record
from depth_jax.data.frames import spread
from depth_jax.evaluation import Scores, from_model, score
from depth_jax.inference.predictor import Predictor
from depth_jax.io import pictures
from depth_jax.io.images import Pixels
from depth_jax.model_file import TrainedModel

MOST_FRAMES = 200


@dataclasses.dataclass(frozen=True)
class Validation:
    frames: Sequence[Example]

    HEADLINE, CURVE = "d1", "rmse_log"

    def __call__(self, trained: TrainedModel, before: TrainedModel | None = None) -> tuple[Scores, Pixels]:
        """The scores, and a picture of a few frames, with a column for the model `before` if there is one."""
        models, shown = ({"before": before} if before else {}) | {"model": trained}, spread(self.frames, 4)
        columns = [from_model(Predictor(model, specialize=False)) for model in models.values()]
        rows = [(example.image, example.depth, *(predict(example) for predict in columns)) for example in shown]
        return score(columns[-1], self.frames), pictures.comparison(rows, [x.name for x in shown], list(models))

    @staticmethod
    def badness(scores: Scores) -> float:
        return scores["rmse_log"]  # AbsRel would favour a model that guesses too near.

    def baselines(self, records: Sequence[Record]) -> dict[str, Scores]:
        """Of each pixel's mean over the training frames, or the overall mean where none has a reading."""
        total = count = np.zeros(records[0]["depth"].shape, np.float32)
        for index in spread(range(len(records)), MOST_FRAMES):
            record = records[index]
            total, count = total + record["depth"] * np.float32(record["depth_unit"]), count + (record["depth"] > 0)
        mean = np.where(count > 0, total / np.maximum(count, 1), total.sum() / max(count.sum(), 1))
        return {"mean_depth_map": score(lambda _: mean, self.frames)}
