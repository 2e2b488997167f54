"""Distillation: a trained model labels whatever the student is shown."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from cgn_jax import CGN
from depth_jax.camera import Camera, Framing, Size
from depth_jax.data.augment import Images
from depth_jax.data.batches import Batch
from depth_jax.models import Variables


@dataclasses.dataclass(frozen=True)
class Teacher:
    model: CGN
    framing: Framing

    def shape_for(self, shape: Size, student: Framing) -> Size:
        """The teacher's input for the view that the student sees at `shape`."""
        return self.framing.shape_for(shape, _camera(student))

    def label(self, variables: Variables, images: Images, shape: Size, student: Framing) -> Batch:
        """Its depth, at the student's size and focal length, and its deepest features, at stride 32 of that size."""
        batch, own = len(images), self.shape_for(shape, student)
        images = jax.image.resize(images, (batch, *own, 3), "bilinear")
        bound = self.model.bind(variables)
        maps = bound.encode(images, train=False)
        depth = bound.decode(images, maps, train=False) * self.framing.depth_scale(shape, _camera(student))
        deepest = maps[max(maps)]
        features = jax.image.resize(deepest, (batch, shape[0] // 32, shape[1] // 32, deepest.shape[-1]), "bilinear")
        return {"teacher_depth": jax.image.resize(depth, (batch, *shape), "bilinear"), "teacher_features": features}


def hint_loss(features: Array, teacher_features: Array, probe: Array) -> Array:
    """The share of the variance in the teacher's features that a linear `probe` of the student's fails to explain."""
    target = jax.nn.standardize(teacher_features.astype(jnp.float32), axis=(0, 1, 2), epsilon=1e-3)
    guess = features @ probe[:-1].astype(features.dtype) + probe[-1]
    return jnp.mean(jnp.square(jax.image.resize(guess, target.shape, "bilinear") - target))


def _camera(student: Framing) -> Camera:
    return Camera(student.fx, student.fy, 0.0, 0.0, assumed=not student.calibrated)
