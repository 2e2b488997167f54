"""Distillation: a trained model labels whatever the student is shown."""

import jax
import jax.numpy as jnp
from jax import Array

from depth_jax.camera import STRIDE, Camera, Framing, Size, View
from depth_jax.data import sky
from depth_jax.data.batches import Batch
from depth_jax.inference.predictor import Predictor, run_network, shrink
from depth_jax.models import Variables
from depth_jax.training.parts import encoder_maps


def view_of(teacher: Predictor, shape: Size, student: Framing) -> View:
    """The teacher's view of what the student sees at `shape`."""
    return View.of(teacher.framing, shape, Camera(student.fx, student.fy, 0.0, 0.0, assumed=not student.calibrated))


def label(teacher: Predictor, variables: Variables, views: Batch, shape: Size, student: Framing, hints: bool) -> Batch:
    """Its depth, at the student's size and focal length, and with `hints`, its deepest features at stride 32.

    It also says where the sky is, in views that do not.
    """

    def network(inputs: Batch) -> Batch:
        focal = inputs["focal"] * views["focal"] / jnp.array([student.fx, student.fy])  # Each view has its zoom.
        return run_network(teacher.model, teacher.inputs, variables, inputs | {"focal": focal})

    with encoder_maps() as maps:
        output = (view := view_of(teacher, shape, student)).run(shrink(views["image"], view.shape), network)
    is_sky = shrink(output["sky"], shape) > 0.5 if "sky" in output else False
    depth = jnp.where(is_sky, 0, shrink(output["depth"], shape))
    labels = {"teacher_features": shrink(maps[max(maps)], (shape[0] // STRIDE, shape[1] // STRIDE))} if hints else {}
    if "sky" in output and "sky" in views:
        given = jax.image.resize(views["sky"], depth.shape, "nearest")
        labels["sky"] = jnp.where(given == sky.UNKNOWN, jnp.where(is_sky, sky.SKY, sky.SOLID), given)
    return labels | {"teacher_depth": depth / student.gain(shape)}


def hint_loss(features: Array, teacher_features: Array, probe: Array) -> Array:
    """The share of the variance in the teacher's features that a linear `probe` of the student's fails to explain."""
    target = jax.nn.standardize(teacher_features.astype(jnp.float32), axis=(0, 1, 2), epsilon=1e-3)
    guess = features @ probe[:-1].astype(features.dtype) + probe[-1]
    return jnp.mean(jnp.square(jax.image.resize(guess, target.shape, "bilinear") - target))
