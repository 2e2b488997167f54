"""A trained model, ready to run."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from cgn_jax import CGN, fold
from cgn_jax.kernels import Path
from depth_jax import runtime
from depth_jax.camera import Camera, Size
from depth_jax.errors import UserError
from depth_jax.images import Depth, PhotoLike, read_photo, resize_photo, resize_prediction
from depth_jax.model_file import TrainedModel
from depth_jax.models import Variables, build_model

DEFAULT_MODEL = "indoor-base"
SMALL_BYTES = 16 << 20
NEAREST = 1e-3  # Metres. A ReLU head can give 0, which everywhere else means a hole.


class Prediction(NamedTuple):
    depth: Depth  # float32 metres along the camera's axis, at the photo's upright size.
    camera: Camera


class Predictor:
    """Metres for a photo of any size.

    >>> depth = Predictor.load("indoor-tiny")("room.jpg").depth
    """

    def __init__(self, trained: TrainedModel, *, path: Path = "auto", specialize: bool = True) -> None:
        """`specialize` lets a small model's weights be compiled in, which pays unless it is run only briefly."""
        self.framing = trained.framing
        self.model = build_model(trained.config, path=path)
        self.variables = jax.device_put(inference_variables(trained.variables, self.model))
        self._network: Callable[..., Array] = functools.partial(_compile(self.model), self.variables)
        if specialize and runtime.is_cuda() and sum(x.nbytes for x in jax.tree.leaves(self.variables)) < SMALL_BYTES:
            # A GPU runs such a network in less time than Python takes to pass it a hundred arrays.
            self._network = runtime.jit(functools.partial(_network, self.model, jax.device_get(self.variables)))

    @classmethod
    def load(cls, model: str | os.PathLike[str] = DEFAULT_MODEL, *, path: Path = "auto") -> "Predictor":
        """Opens a shipped model by name, a work directory, or a model file."""
        return cls(TrainedModel.load(model), path=path)

    def __call__(self, image: PhotoLike, focal: float | None = None, *, camera: Camera | None = None) -> Prediction:
        """Takes a path, a PIL image or an RGB array.

        `focal`, in pixels of the photo, or else `camera`, overrides EXIF. With none of the three, the training
        camera's view is assumed, and the result's camera says so.
        """
        if focal is not None and camera is not None:
            raise UserError("Got both focal and camera; pass one.")
        photo = read_photo(image)
        size = photo.pixels.shape[:2]
        camera = camera or self._camera(size, photo.focal if focal is None else focal)
        shape = self.framing.shape_for(size, camera)
        depth = np.asarray(self.network(resize_photo(photo.pixels, shape)[None]))[0]
        depth = np.maximum(depth * np.float32(self.framing.depth_scale(size, camera)), np.float32(NEAREST))
        return Prediction(resize_prediction(depth, size), camera)

    def network(self, images: UInt8[Array | np.ndarray, "b h w 3"]) -> Float[Array, "b h w"]:
        """The compiled network alone: depth at the training focal length, for sides that 32 divides."""
        return self._network(images)

    def apply(self, images: Float[Array, "b h w 3"], focal: float | None = None) -> Float[Array, "b h w"]:
        """The call as a pure function of RGB in [0, 1], for your own `jit`, `vmap` or `grad`. `focal` is static."""
        batch, height, width, _ = images.shape
        camera = self._camera((height, width), focal)
        shape = self.framing.shape_for((height, width), camera)
        resized = jax.image.resize(images, (batch, *shape, 3), "bilinear")
        depth = jnp.asarray(self.model.apply(self.variables, resized, train=False))
        depth = jnp.maximum(depth * self.framing.depth_scale((height, width), camera), NEAREST)
        return jax.image.resize(depth, (batch, height, width), "bilinear", antialias=False)

    def _camera(self, size: Size, focal: float | None) -> Camera:
        return self.framing.assumed_camera(size) if focal is None else Camera.centred(focal, size)


def inference_variables(variables: Variables, model: CGN) -> Variables:
    """Folded variables, with the kernels already in the dtype that they are used in."""

    def cast(path: tuple[Any, ...], x: np.ndarray) -> np.ndarray:
        return x.astype(model.encoder.dtype) if path[-1].key == "kernel" and path[1].key != "head" else x

    return jax.tree.map_with_path(cast, fold(jax.device_get(variables)))


@functools.cache  # Predictors of one architecture, such as a run's validations, share their compiled code.
def _compile(model: CGN) -> Callable[..., Array]:
    return runtime.jit(functools.partial(_network, model))


def _network(model: CGN, variables: Variables, images: Array) -> Any:
    return model.apply(variables, images / 255, train=False)
