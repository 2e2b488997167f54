"""The entry of GuideNet, which learns classes and their boundaries rather than depth."""

import functools
import math
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int
from ml_collections import ConfigDict

from bgrid_jax.guides import PALETTE, GuideLogits, GuideNet
from cgn_jax import fold
from depth_jax import runtime
from depth_jax.configs import base, load_config
from depth_jax.errors import UserError, choose
from depth_jax.io.images import Pixels, resize_photo, resize_truth
from depth_jax.io.maps import Maps, read_maps
from depth_jax.io.opencv import cv2
from depth_jax.models.building import DType, build_model, inference_variables
from depth_jax.models.files import SHIPPED, TrainedModel
from depth_jax.models.registry import ENCODERS, MODELS, Objective
from depth_ops import Kernels

SHIPPED_HEAD = SHIPPED / "guides" / "mobilenet_v2.safetensors"
CLASSES = 40
SIZE = (240, 320)  # At which targets are made.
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


def _inside(x: Any) -> Any:
    rows, columns = (math.ceil(base.NYU_BORDER * side) for side in x.shape[1:3])
    return x[:, rows:-rows, columns:-columns]


def loss(logits: GuideLogits, views: dict[str, Array]) -> Array:
    import optax  # Prediction need not pay for this import.

    fine, coarse = (jax.image.resize(views["labels"], x.shape[:3], "nearest").astype(int) for x in logits[::-1])
    classes, is_edge = optax.softmax_cross_entropy_with_integer_labels(logits.labels, coarse), boundaries(fine)
    edges = optax.sigmoid_binary_cross_entropy(logits.edges[..., 0], is_edge) * jnp.where(is_edge, EDGE_WEIGHT, 1)
    return _inside(classes).mean() + _inside(edges).mean()


def score(trained: TrainedModel, examples: Sequence[Any]) -> tuple[dict[str, Any], Pixels]:
    variables = jax.device_put(inference_variables(trained.config, trained.variables))
    predict = _predict(build_model(trained.config))
    confusion, hits, strips = np.zeros((CLASSES, CLASSES)), np.zeros((2, 1024)), list[Pixels]()
    for example in examples:
        photo, truth = resize_photo(example.image, SIZE), example.maps["labels"][None]
        labels, edges, is_edge = jax.device_get(predict(variables, photo[None], truth))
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
    return {"images": len(examples), **{name: float(x) for name, x in scores.items()}}, np.vstack(strips)


@functools.cache
def _predict(model: Any) -> Any:
    def predict(variables: Any, photos: Array, truth: Array) -> tuple[Array, ...]:
        return *model.apply(variables, photos / 255, train=False).at(SIZE), boundaries(truth)

    return runtime.jit(predict)


def recipe(config: ConfigDict) -> ConfigDict:
    """What trains the guides of a run of `config`."""
    shared = ["data.path", "data.depth_scale", "data.split_file", "data.guides", "data.validation", "seed"]
    shared += ["train.batch_size", "train.log_every", *(f"model.guides.{key}" for key in config.model.guides)]
    changes = {"data.size": config.model.guides.size, "train.steps": config.stages.guides_steps}
    changes["model.pretrained"] = "none" if config.model.pretrained == "none" else "hub"
    return load_config("labeled:guides", {key: config[key] for key in shared} | changes)


_OBJECTIVE = Objective(("labels",), read_targets, loss, score, "mean_iou", frozen=("encoder",))


@MODELS.register("guidenet", stride=1, fold=fold, encoder=operator.attrgetter("guides.encoder"), objective=_OBJECTIVE)
def guidenet(config: ConfigDict, kernels: Kernels, dtype: DType) -> GuideNet:
    known = {"mobilenet_v2": {"top_features": 0}, "mobilenet_mini": {"top_features": 0}, "dinov2_small": {}}
    options = choose("model.guides.encoder", name := config.guides.encoder, known)
    if ENCODERS[name].tokens and any(side % 16 for side in config.guides.size):
        raise UserError(f"model.guides.size is {config.guides.size}; {name} needs multiples of 16.")
    return GuideNet(ENCODERS[name].factory(**options, dtype=dtype, kernels=kernels), size=config.guides.size)
