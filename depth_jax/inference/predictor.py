"""A trained model, ready to run."""

import copy
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from depth_jax import runtime
from depth_jax.camera import CameraLike, Focal, Size, View, fit_camera, focal_camera
from depth_jax.errors import UserError
from depth_jax.inference import batching, correction
from depth_jax.inference.batching import Arrays
from depth_jax.inference.known import check_shape
from depth_jax.inference.prediction import Prediction
from depth_jax.inference.shots import Shot, turns_of
from depth_jax.inference.streaming import Stream
from depth_jax.io.files import PathLike
from depth_jax.io.images import Photo, PhotoLike, read_photo, resize_photo
from depth_jax.io.maps import GUIDES, Maps, check_map, resize_maps
from depth_jax.models import TrainedModel, Variables, build_model, family_of
from depth_jax.models.building import DType, blank_inputs, call, inference_variables, input_names
from depth_ops import Kernels

DEFAULT_MODEL = "general-base"
UNCALIBRATED = "This model's training data named no camera, so its depth cannot follow a focal length. Points do."
SMALL_BYTES = 20 << 20
FEWEST_BATCHES = 8  # Fewer do not repay compiling for their size.


class Predictor:
    """Metres for a photo of any size.

    >>> depth = Predictor.load("general-tiny")("room.jpg").depth
    """

    def __init__(
        self, trained: TrainedModel, *, path: Kernels = "auto", dtype: DType | None = None, specialize: bool = True
    ) -> None:
        """`specialize` lets a small model's weights be compiled in, which pays unless it is run only briefly."""
        if family_of(trained.config).objective:
            raise UserError(f"A {trained.config.name} gives other maps, not depth. It serves as another model's stage.")
        self.framing, self.about = trained.framing, trained.about
        self.model, self.inputs = build_model(trained.config, path=path, dtype=dtype), input_names(trained.config)
        self.needs_guides = any(name in self.inputs for name in GUIDES)
        self.variables = jax.device_put(inference_variables(trained.config, trained.variables, dtype))
        self.is_small = sum(x.nbytes for x in jax.tree.leaves(self.variables)) < SMALL_BYTES
        self._compiled: Any = functools.partial(_compile(self.model, self.inputs, self.is_small), self.variables)
        self._compiling, self._shapes = threading.Lock(), set[tuple[int, ...]]()
        self._batcher: batching.Batcher | None = None
        self.batch_size = batching.best_batch() if self.is_small or jax.default_backend() != "cpu" else 1
        if specialize and self.is_small and runtime.is_cuda():
            # A GPU runs such a network in less time than Python takes to pass it a hundred arrays.
            weights = jax.device_get(self.variables)
            self._compiled = runtime.jit(functools.partial(run_network, self.model, self.inputs, weights))

    @classmethod
    def load(cls, model: PathLike = DEFAULT_MODEL, *, path: Kernels = "auto") -> "Predictor":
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
        each = {name: x for name in ("guides", "known") if (x := options.pop(name, None)) is not None}
        for name, values in each.items():
            if isinstance(values, Mapping) or getattr(values, "ndim", 3) != 3 or len(values) != len(image):
                raise UserError(f"Got {len(image)} images; for {name}, pass a list of as many.")
        predict: Any = functools.partial(self.batched(len(image)).predict, focal=focal, **options)
        return list(
            batching.in_parallel(lambda i: predict(image[i], **{k: x[i] for k, x in each.items()}), range(len(image)))
        )

    def predict(
        self,
        image: PhotoLike | Photo,
        focal: Focal | None = None,
        *,
        known: Any = None,
        refine: bool = False,
        **options: Any,
    ) -> Prediction:
        """Takes one path, PIL image or RGB array, and the `options` of `shoot`.

        `known` holds metres in the photo's view, at any resolution, with 0 or NaN where there are none.
        `refine` moves depth edges onto the photo's.
        """
        return self.shoot(image, focal, **options).corrected(known).develop(refine)

    def shoot(
        self,
        image: PhotoLike | Photo,
        focal: Focal | None = None,
        *,
        camera: CameraLike = None,
        rotate: int = 0,
        guides: Maps | None = None,
    ) -> Shot:
        """Runs the network on one photo.

        `focal`, in pixels of the photo or as a 35 mm equivalent such as "26mm", or else `camera`, overrides EXIF.
        With none of the three, the training camera's view is assumed, and the result's camera says so.
        `rotate` is the degrees clockwise that make the photo upright. All that is given with it lies as it does.
        `guides` holds 8-bit "labels" and "edges", for a model that was trained on guides from files.
        """
        photo, turns = image if isinstance(image, Photo) else read_photo(image), turns_of(rotate)
        view = self.view(photo.pixels.shape[:2], photo.focal if focal is camera is None else focal, camera)
        for _ in range(turns):
            view = View.of(self.framing, view.size[::-1], view.camera.turned(view.size))
        self.check_guides(bool(guides))
        given = {name: check_map(np.asarray(guides.get(name)), f"guides[{name!r}]") for name in GUIDES if guides}
        given = resize_maps({name: np.rot90(x, -turns) for name, x in given.items()}, view.shape)
        pixels = np.rot90(photo.pixels, -turns)
        inputs = {name: x[None] for name, x in (given | {"image": resize_photo(pixels, view.shape)}).items()}
        maps = view.run(inputs["image"], lambda x: jax.device_get((self._batcher or self.network)(x | inputs)))
        return Shot(pixels, inputs["image"][0], view, turns, {name: x[0] for name, x in maps.items()})

    def stream(
        self,
        focal: Focal | None = None,
        *,
        size: Size = (480, 640),
        smooth: bool = True,
        refine: bool = False,
        **options: Any,
    ) -> Stream:
        """For a camera's frames in turn, with the `options` of `shoot`. It compiles now, for frames of `size`."""
        stream = Stream(functools.partial(self.shoot, focal=focal, **options), smooth=smooth, refine=refine)
        stream.warm_up(getattr(options.get("camera"), "size", None) or size)
        return stream

    def apply(
        self, images: Shaped[Array, "b h w 3"], focal: Focal | None = None, known: Array | None = None
    ) -> Float[Array, "b h w"]:
        """The call as a pure function of uint8 or floats, for your own `jit`, `vmap` or `grad`. `focal` is static."""
        return self.maps(images, focal, known)["depth"]

    def maps(self, images: Shaped[Array, "b h w 3"], focal: Focal | None = None, known: Array | None = None) -> Arrays:
        """As `apply`, with the model's further maps beside "depth"."""
        self.check_guides(False)
        _check_batch(images)
        view = self.view((images.shape[1], images.shape[2]), focal)
        inputs = (view.in_8_bits(shrink) if images.dtype == jnp.uint8 else shrink)(images, view.shape)
        maps = view.run(inputs, functools.partial(run_network, self.model, self.inputs, self.variables))
        if known is not None:
            if known.shape[:1] != images.shape[:1]:
                raise UserError(f"The known depth has shape {known.shape}; expected a map for each of the images.")
            check_shape(known[0], view.size)
            maps = jax.vmap(correction.correct_by_map)(maps, jnp.asarray(known))
        return view.enlarged(maps, enlarge)

    def view(self, size: Size, focal: Focal | None = None, camera: CameraLike = None) -> View:
        if focal is not None and camera is not None:
            raise UserError("Got both focal and camera; pass one.")
        if camera is None:
            camera = self.framing.assumed_camera(size) if focal is None else focal_camera(focal, size)
        return View.of(self.framing, size, fit_camera(camera, size))

    def batched(self, photos: int) -> "Predictor":
        """This predictor for so many photos, which `batching.in_parallel` brings it."""
        twin = copy.copy(self)
        if photos >= FEWEST_BATCHES * self.batch_size > FEWEST_BATCHES:
            twin._batcher = batching.Batcher(twin.network, self.batch_size)
            if jax.default_backend() != "cpu" and jax.local_device_count() > 1:
                whole, split = runtime.shardings(jax.local_devices())
                run = functools.partial(_compile(self.model, self.inputs, False), jax.device_put(self.variables, whole))
                twin._compiled = lambda inputs: run(jax.device_put(inputs, split))
        return twin

    def network(self, inputs: Arrays) -> Arrays:
        """The compiled network alone. Its uint8 "image" has the sides of a view's shape."""
        inputs = {name: inputs[name] for name in ("image", *self.inputs)}
        if inputs["image"].shape in self._shapes:
            return self._compiled(inputs)
        with self._compiling:  # So that two threads do not compile one shape twice.
            maps = self._compiled(inputs)
            self._shapes.add(inputs["image"].shape)
        return maps

    def check_output(self, name: str) -> None:
        inputs = blank_inputs(self.inputs, self.framing.size)
        if name not in jax.eval_shape(functools.partial(run_network, self.model, self.inputs), self.variables, inputs):
            raise UserError(f"This model gives no {name} map. Choose one that does, such as general-base.")

    def check_guides(self, given: bool) -> None:
        if self.needs_guides and not given:
            raise UserError("This model was trained on guides from files, and needs labels and edges. Pass --guides.")
        if given and not self.needs_guides:
            raise UserError("This model was not trained on guides from files. Leave out --guides.")


def run_network(model: nn.Module, names: Sequence[str], variables: Variables, inputs: Arrays) -> Arrays:
    """An input of one row serves the whole batch."""
    image = inputs["image"] / 255 if inputs["image"].dtype == jnp.uint8 else inputs["image"]
    inputs = {name: jnp.broadcast_to(inputs[name], (len(image), *inputs[name].shape[1:])) for name in names}
    maps = call(model.bind(variables), inputs | {"image": image}, train=False)
    return {name: x.astype(jnp.promote_types(x.dtype, jnp.float32)) for name, x in maps.items()}


def shrink(images: Array, shape: Size) -> Array:
    return jax.image.resize(images, (len(images), *shape, *images.shape[3:]), "bilinear")


def enlarge(maps: Array, size: Size) -> Array:
    return jax.image.resize(maps, (len(maps), *size), "bilinear", antialias=False)


@functools.cache  # Predictors of one architecture, such as a run's validations, share their compiled code.
def _compile(model: nn.Module, names: tuple[str, ...], is_small: bool) -> Callable[..., Arrays]:
    return runtime.jit(functools.partial(run_network, model, names), small=is_small)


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
