"""Training and scoring GuideNet, which learns classes and their boundaries rather than depth."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Bool, Int

from bgrid_jax.guides import PALETTE
from depth_jax import runtime
from depth_jax.data.batches import Batch
from depth_jax.data.encoding import Record
from depth_jax.errors import UserError
from depth_jax.evaluation import Scores
from depth_jax.inference.predictor import inference_variables
from depth_jax.io.images import Pixels, resize_photo, resize_truth
from depth_jax.io.maps import Maps, read_maps
from depth_jax.model_file import TrainedModel
from depth_jax.models import build_model
from depth_jax.training.task import Task
from depth_jax.training.validation import Validation
from depth_jax.weights import Tensors, flatten, unflatten

CLASSES = 40
SIZE = (240, 320)  # At which targets are made.
BORDER = 8  # Pixels that count for nothing, since NYU's frames have a white border.
EDGE_WEIGHT = 10.0


def read_targets(paths: dict[str, Path]) -> Maps:
    """NYU-40 labels, with class 40 as 0. Annotators left thin strips of 0 between objects; those join a neighbour."""
    labels = resize_truth(read_maps(paths)["labels"], SIZE)
    if labels.max() > CLASSES:
        raise UserError(f"{paths['labels']} has the label {labels.max()}; GuideNet learns NYU's, from 0 to {CLASSES}.")
    labels = labels % CLASSES
    unlabelled = (labels == 0).astype(np.uint8)
    strips = unlabelled - cv2.morphologyEx(unlabelled, cv2.MORPH_OPEN, np.ones((3, 3)))
    _, nearest = cv2.distanceTransformWithLabels(strips, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    return {"labels": labels[strips == 0][nearest - 1]}


def boundaries(labels: Int[Array, "*b h w"]) -> Bool[Array, "*b h w"]:
    """The pixels whose right or lower neighbour differs."""
    down, right = (jnp.diff(labels, axis=axis, append=labels.take(np.array([-1]), axis)) != 0 for axis in (-2, -1))
    return down | right


def _inside(x: Any, stride: int = 1) -> Any:
    return x[:, BORDER // stride : -BORDER // stride, BORDER // stride : -BORDER // stride]


class GuideTask(Task):
    @property
    def frozen(self) -> tuple[str, ...]:
        return ("encoder",)

    def loss(self, tensors: Tensors, views: Batch, key: Array) -> tuple[Array, Tensors]:
        result: Any = self.model.apply(unflatten(tensors), views["image"], train=True, mutable="batch_stats")
        logits, stats = result
        fine, coarse = (jax.image.resize(views["labels"], x.shape[:3], "nearest").astype(int) for x in logits[::-1])
        classes = optax.softmax_cross_entropy_with_integer_labels(logits.labels, coarse)
        is_edge = boundaries(fine)
        edges = optax.sigmoid_binary_cross_entropy(logits.edges[..., 0], is_edge) * jnp.where(is_edge, EDGE_WEIGHT, 1)
        return _inside(classes, 4).mean() + _inside(edges).mean(), flatten(stats)


class GuideValidation(Validation):
    HEADLINE, CURVE = "pixel_accuracy", "mean_iou"

    def __call__(self, trained: TrainedModel, before: TrainedModel | None = None) -> tuple[Scores, Pixels]:
        model = build_model(trained.config)
        predict = functools.partial(_predict(model), jax.device_put(inference_variables(trained.variables, model)))
        confusion, hits, strips = np.zeros((CLASSES, CLASSES)), np.zeros((2, 1024)), list[Pixels]()
        for example in self.frames:
            photo, truth = resize_photo(example.image, SIZE), (example.maps or {})["labels"][None]
            labels, edges, is_edge = jax.device_get(predict(photo[None], truth))
            np.add.at(confusion, (_inside(truth), _inside(labels)), 1)
            np.add.at(hits, (_inside(is_edge).astype(int), (1023 * (1 - _inside(edges))).astype(int)), 1)
            if len(strips) < 4:
                grey = np.uint8(255 * edges[0, ..., None]).repeat(3, -1)
                strips.append(np.hstack([photo, PALETTE[truth[0]], PALETTE[labels[0]], grey]))
        union = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
        precision = hits[1].cumsum() / np.maximum(hits.sum(0).cumsum(), 1)
        scores = {
            "pixel_accuracy": confusion.trace() / confusion.sum(),
            "mean_iou": np.mean(confusion.diagonal()[union > 0] / union[union > 0]),
            "edge_precision": np.sum(precision * hits[1]) / max(hits[1].sum(), 1),  # Its average over all recalls.
        }
        return {"images": len(self.frames), **{name: float(x) for name, x in scores.items()}}, np.vstack(strips)

    @staticmethod
    def badness(scores: Scores) -> float:
        return -scores["mean_iou"] - scores["edge_precision"]

    def baselines(self, records: Sequence[Record]) -> dict[str, Scores]:
        return {}


@functools.cache
def _predict(model: Any) -> Any:
    def predict(variables: Any, photos: Array, truth: Array) -> tuple[Array, ...]:
        return *model.apply(variables, photos / 255, train=False).at(SIZE), boundaries(truth)

    return runtime.jit(predict)
