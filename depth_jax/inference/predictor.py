"""A trained model, ready to run."""

import concurrent.futures
import functools
import operator
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped, UInt8

from cgn_jax import fold
from depth_jax import runtime
from depth_jax.camera import NEAREST, Camera, CameraLike, Focal, Size, fit_camera, focal_camera
from depth_jax.errors import UserError
from depth_jax.inference import refining
from depth_jax.io.files import PathLike
from depth_jax.io.images import Depth, Photo, PhotoLike, read_photo, resize_photo, resize_prediction
from depth_jax.io.maps import GUIDES, Maps, check_map, resize_maps
from depth_jax.model_file import TrainedModel
from depth_jax.models import DType, Model, Variables, build_model, dtype_of, guide_arguments, needs_guide_files
from depth_jax.resampling import resample
from depth_ops import Path
from depth_ops.cpu.planning import cores

DEFAULT_MODEL = "indoor-base"
UNCALIBRATED = "This model's training data named no camera, so its depth cannot follow a focal length. Points do."
SMALL_BYTES = 20 << 20
WORKERS = min((os.cpu_count() or 1) + 1, 8)  # Some decode and write while one runs the network.


class Prediction(NamedTuple):
    depth: Depth  # float32 metres along the camera's axis, at the photo's upright size.
    camera: Camera


class Predictor:
    """Metres for a photo of any size.

    >>> depth = Predictor.load("indoor-tiny")("room.jpg").depth
    """

    def __init__(
        self, trained: TrainedModel, *, path: Path = "auto", dtype: DType | None = None, specialize: bool = True
    ) -> None:
        """`specialize` lets a small model's weights be compiled in, which pays unless it is run only briefly."""
        if trained.config.name == "guidenet":
            raise UserError("This model makes guides, not depth. Give it to a bgesunet as --config.stages.guides.")
        self.framing, self.about = trained.framing, trained.about
        self.model = build_model(trained.config, path=path, dtype=dtype)
        self.needs_guides = needs_guide_files(self.model)
        self.variables = jax.device_put(inference_variables(trained.variables, self.model))
        is_small = sum(x.nbytes for x in jax.tree.leaves(self.variables)) < SMALL_BYTES
        self._network: Callable[..., Array] = functools.partial(_compile(self.model, is_small), self.variables)
        self._compiling, self._compiled = threading.Lock(), set[tuple[int, ...]]()
        if specialize and is_small and runtime.is_cuda():
            # A GPU runs such a network in less time than Python takes to pass it a hundred arrays.
            self._network = runtime.jit(functools.partial(_network, self.model, jax.device_get(self.variables)))

    @classmethod
    def load(cls, model: PathLike = DEFAULT_MODEL, *, path: Path = "auto") -> "Predictor":
        """Opens a shipped model by name, a work directory, a model file, or "hf:OWNER/REPO"."""
        return cls(TrainedModel.load(model), path=path)

    @overload
    def __call__(self, image: PhotoLike | Photo, focal: Focal | None = None, **options: Any) -> Prediction: ...
    @overload
    def __call__(self, image: list[Any], focal: Focal | None = None, **options: Any) -> list[Prediction]: ...
    def __call__(self, image: Any, focal: Focal | None = None, **options: Any) -> Prediction | list[Prediction]:
        """Takes what `predict` does. A list of images, or a (batch, height, width, 3) array, gives a list."""
        if isinstance(image, Photo) or not (isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4):
            return self.predict(image, focal, **options)
        guides: Sequence[Maps | None] = options.pop("guides", None) or [None] * len(image)
        if isinstance(guides, Mapping) or len(guides) != len(image):
            raise UserError(f"Got {len(image)} images; pass a list of as many guides.")
        with concurrent.futures.ThreadPoolExecutor(WORKERS) as pool:
            return list(pool.map(lambda x, maps: self.predict(x, focal, guides=maps, **options), image, guides))

    def predict(
        self,
        image: PhotoLike | Photo,
        focal: Focal | None = None,
        *,
        camera: CameraLike = None,
        guides: Maps | None = None,
        refine: bool = False,
    ) -> Prediction:
        """Takes one path, PIL image or RGB array.

        `focal`, in pixels of the photo or as a 35 mm equivalent such as "26mm", or else `camera`, overrides EXIF.
        With none of the three, the training camera's view is assumed, and the result's camera says so.
        `refine` moves depth edges onto the photo's.
        `guides` holds 8-bit "labels" and "edges", for a model that was trained on guides from files.
        """
        if focal is not None and camera is not None:
            raise UserError("Got both focal and camera; pass one.")
        photo = image if isinstance(image, Photo) else read_photo(image)
        size = photo.pixels.shape[:2]
        focal = photo.focal if focal is None else focal
        camera = self.camera(size, focal) if camera is None else fit_camera(camera, size)
        shape = self.framing.shape_for(size, camera)
        self.check_guides(bool(guides))
        maps = {name: check_map(np.asarray(guides.get(name)), f"guides[{name!r}]") for name in GUIDES} if guides else {}
        maps = {name: x[None] for name, x in resize_maps(maps, shape).items()}
        pixels = resize_photo(photo.pixels, shape)[None]
        depth = np.asarray(self.network(pixels, maps))[0] * np.float32(self.framing.depth_scale(size, camera))
        depth = np.maximum(depth, np.float32(NEAREST))
        return Prediction(refining.refine(depth, photo.pixels) if refine else resize_prediction(depth, size), camera)

    def network(
        self, images: UInt8[Array | np.ndarray, "b h w 3"], guides: Maps | None = None
    ) -> Float[Array, "b h w"]:
        """The compiled network alone: depth at the training focal length, for sides that 32 divides."""
        share = cores() if jax.default_backend() == "cpu" else len(images)
        if len(images) <= share:
            return self._run(images, guides)
        # Each core takes one image at a time, whose maps stay in the cache where a batch's would not.
        rows, cuts = jax.device_get((images, guides)), [slice(i, i + share) for i in range(0, len(images), share)]
        parts = [self._run(*jax.tree.map(operator.itemgetter(cut), rows)) for cut in cuts]
        return jax.device_put(np.concatenate(parts))

    def _run(self, images: Array | np.ndarray, guides: Maps | None) -> Array:
        if images.shape in self._compiled:
            return self._network(images, guides or {})
        with self._compiling:  # So that two threads do not compile one shape twice.
            depth = self._network(images, guides or {})
            self._compiled.add(images.shape)
        return depth

    def apply(self, images: Shaped[Array, "b h w 3"], focal: Focal | None = None) -> Float[Array, "b h w"]:
        """The call as a pure function, for your own `jit`, `vmap` or `grad`. `focal` is static.

        uint8 gives the call's very result. Floats from 0 to 1 are resized without rounding, so they have gradients.
        """
        self.check_guides(False)
        _check_batch(images)
        batch, height, width, _ = images.shape
        camera = self.camera((height, width), focal)
        shape = self.framing.shape_for((height, width), camera)
        if images.dtype == jnp.uint8:
            resized = resample(jnp.asarray(images, jnp.int32), shape) / 255
        else:
            resized = jax.image.resize(images, (batch, *shape, 3), "bilinear")
        depth = jnp.asarray(self.model.apply(self.variables, resized, train=False))
        depth = jnp.maximum(depth * self.framing.depth_scale((height, width), camera), NEAREST)
        return jax.image.resize(depth, (batch, height, width), "bilinear", antialias=False)

    def camera(self, size: Size, focal: Focal | None) -> Camera:
        return self.framing.assumed_camera(size) if focal is None else focal_camera(focal, size)

    def check_guides(self, given: bool) -> None:
        if self.needs_guides and not given:
            raise UserError("This model was trained on guides from files, and needs labels and edges. Pass --guides.")
        if given and not self.needs_guides:
            raise UserError("This model was not trained on guides from files. Leave out --guides.")


def _check_batch(images: Any) -> None:
    if images.ndim != 4 or images.shape[-1] != 3:
        raise UserError(f"The images have shape {images.shape}; expected (batch, height, width, 3), channels last.")
    if images.dtype == jnp.uint8:
        return
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise UserError(f"The images are {images.dtype}; pass uint8, or floats from 0 to 1.")
    # Under a transformation the values are not known. The margin is for a gradient step or a resize that overshoots.
    if not isinstance(images, jax.core.Tracer) and np.any(np.abs(np.asarray(images, np.float32) - 0.5) > 0.75):
        raise UserError("The images lie well outside 0 to 1; pass uint8, or floats from 0 to 1.")


def inference_variables(variables: Variables, model: Model) -> Variables:
    """Folded variables, with the kernels already in the dtype that they are used in."""

    def cast(path: tuple[Any, ...], x: np.ndarray) -> np.ndarray:
        return x.astype(dtype_of(model)) if path[-1].key == "kernel" and all(p.key != "head" for p in path) else x

    return jax.tree.map_with_path(cast, fold(jax.device_get(variables)))


@functools.cache  # Predictors of one architecture, such as a run's validations, share their compiled code.
def _compile(model: Model, is_small: bool) -> Callable[..., Array]:
    return runtime.jit(functools.partial(_network, model), small=is_small)


def _network(model: Model, variables: Variables, images: Array, guides: Maps) -> Any:
    return model.apply(variables, images / 255, *guide_arguments(guides), train=False)
