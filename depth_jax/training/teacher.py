"""Distillation: a trained model labels whatever the student is shown."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from depth_jax.camera import STRIDE, Camera, Framing, Size
from depth_jax.data.augment import Images
from depth_jax.data.batches import Batch
from depth_jax.models import Model, Variables


@dataclasses.dataclass(frozen=True)
class Teacher:
    model: Model
    framing: Framing

    def shape_for(self, shape: Size, student: Framing) -> Size:
        """The teacher's input for the view that the student sees at `shape`."""
        return self.framing.shape_for(shape, _camera(student))

    def label(self, variables: Variables, images: Images, shape: Size, student: Framing, hints: bool = False) -> Batch:
        """Its depth, at the student's size and focal length, and with `hints`, its deepest features at stride 32."""
        batch, own = len(images), self.shape_for(shape, student)
        images = jax.image.resize(images, (batch, *own, 3), "bilinear")
        bound, labels = self.model.bind(variables), {}
        if hints:
            maps = bound.encode(images, train=False)
            depth, deepest = bound.decode(images, maps, train=False), maps[max(maps)]
            size = batch, shape[0] // STRIDE, shape[1] // STRIDE, deepest.shape[-1]
            labels["teacher_features"] = jax.image.resize(deepest, size, "bilinear")
        else:
            depth = bound(images, train=False)
        depth *= self.framing.depth_scale(shape, _camera(student)) / student.gain(shape)
        return labels | {"teacher_depth": jax.image.resize(depth, (batch, *shape), "bilinear")}


def hint_loss(features: Array, teacher_features: Array, probe: Array) -> Array:
    """The share of the variance in the teacher's features that a linear `probe` of the student's fails to explain."""
    target = jax.nn.standardize(teacher_features.astype(jnp.float32), axis=(0, 1, 2), epsilon=1e-3)
    guess = features @ probe[:-1].astype(features.dtype) + probe[-1]
    return jnp.mean(jnp.square(jax.image.resize(guess, target.shape, "bilinear") - target))


def _camera(student: Framing) -> Camera:
    return Camera(student.fx, student.fy, 0.0, 0.0, assumed=not student.calibrated)
