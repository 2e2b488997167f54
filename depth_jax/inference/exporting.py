"""A model as one self-contained file, which is run and compared with `Predictor` before it takes its place."""

import contextlib
import importlib.util
import io
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from depth_jax.camera import NEAREST, Camera, Focal, Size
from depth_jax.errors import UserError, choose
from depth_jax.inference.predictor import UNCALIBRATED, Predictor
from depth_jax.io.files import PathLike, replacing
from depth_jax.io.images import resize_photo
from depth_jax.io.ledger import Ledger, content_of
from depth_jax.model_file import TrainedModel, find_model
from depth_jax.resampling import resample
from depth_jax.weights import flatten

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3  # On the root mean square of the relative error.
MOST_PIXELS = 50_000_000


class Exported(NamedTuple):
    size: Size
    camera: Camera
    error: float


class _Job(NamedTuple):
    trained: TrainedModel
    predictor: Predictor
    size: Size
    camera: Camera

    @property
    def facts(self) -> dict[str, Any]:
        """What is fixed in an export, and how a bare network is to be framed."""
        framing = self.trained.framing
        return {
            "size": self.size,
            "focal": self.camera.fx,
            "focal_assumed": self.camera.assumed,
            "network_size": framing.shape_for(self.size, self.camera),
            "depth_scale": framing.depth_scale(self.size, self.camera),
        }


Run = Callable[[np.ndarray], Any]  # From uint8 photos to metres.


def export(
    model: PathLike,
    format: str,
    out: PathLike,
    *,
    size: Size = (480, 640),
    focal: Focal | None = None,
    overwrite: bool = False,
) -> Exported:
    """Writes `model` as "safetensors", "onnx", "stablehlo" or "torch", for photos of `size` and `focal` pixels.

    Without `overwrite`, it replaces only an export of the same model.
    """
    write, needs, extra = choose("format", format, FORMATS)
    if missing := [name for name in needs if not importlib.util.find_spec(name)]:
        raise UserError(f"Exporting to {format} needs {', '.join(missing)}. In a clone, run: pip install '.[{extra}]'")
    if min(size) < 1 or size[0] * size[1] > MOST_PIXELS:
        raise UserError(f"The size is {size[0]}x{size[1]}; expected HxW, of up to {MOST_PIXELS // 10**6} megapixels.")
    if os.path.realpath(find_model(model)) == os.path.realpath(out):
        raise UserError(f"{out} is the model itself. Choose another --out.")
    trained = TrainedModel.load(model)
    claim = Ledger(overwrite=overwrite).writing([out], content_of(find_model(model)), model=Path(model).name)
    with jax.default_device(jax.local_devices(backend="cpu")[0]), claim, replacing(out) as draft:
        predictor = Predictor(trained, path="plain", dtype=jnp.float32, specialize=False)
        if predictor.needs_guides:
            raise UserError(
                f"{model} takes its guides from files, so no export can hold all that it needs. Copy its model file."
            )
        job = _Job(trained, predictor, size, predictor.camera(size, focal))
        photos = _test_photos(size)
        found = np.asarray(write(job, os.fspath(draft))(photos))
        expected = np.stack([predictor.predict(photo, camera=job.camera).depth for photo in photos])
        error = float(np.sqrt(np.mean(np.square(found / expected - 1))))
        if not error < TOLERANCE:
            raise UserError(f"The {format} export differs from the model by {error:.1e}, so {out} was not written.")
    if focal is not None and not trained.framing.calibrated:
        logger.warning(UNCALIBRATED)
    return Exported(size, job.camera, error)


def _safetensors(job: _Job, path: str) -> Run:
    job.trained.save(path)
    loaded = Predictor(TrainedModel.load(path), path="plain", dtype=jnp.float32, specialize=False)
    return lambda photos: [loaded.predict(photo, camera=job.camera).depth for photo in photos]


def _stablehlo(job: _Job, path: str) -> Run:
    fast = Predictor(job.trained, dtype=jnp.float32, specialize=False)  # Each platform gets its own form.

    def depth(image: jax.Array) -> jax.Array:
        return fast.apply(image[None], None if job.camera.assumed else job.camera.fx)[0]

    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *job.size, 3), jnp.uint8)
    exported = jax.export.export(jax.jit(jax.vmap(depth)), platforms=("cpu", "cuda", "tpu"))(images)
    Path(path).write_bytes(exported.serialize())
    return jax.export.deserialize(bytearray(Path(path).read_bytes())).call


def _torch(job: _Job, path: str) -> Run:
    import torch

    from depth_jax import reference

    state: Any = _reference(job).state_dict()
    state._metadata[""] |= json.loads(json.dumps({"config": job.trained.config.to_dict(), **job.facts}))
    torch.save(state, buffer := io.BytesIO())  # Writing for itself, it would not say that a disk is full.
    Path(path).write_bytes(buffer.getbuffer())
    return lambda photos: _whole(job, reference.load(path))(torch.from_numpy(photos)).detach().numpy()


def _onnx(job: _Job, path: str) -> Run:
    """Through the PyTorch reference, whose exporter is far better kept than any for JAX."""
    import onnxruntime
    import torch

    example, batch = torch.zeros(2, *job.size, 3, dtype=torch.uint8), {0: torch.export.Dim("batch", max=1024)}
    with _quiet():
        names: Any = {"input_names": ["image"], "output_names": ["depth"], "dynamic_shapes": (batch,)}
        program = torch.onnx.export(_whole(job, _reference(job)), (example,), opset_version=20, verbose=False, **names)
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    program.model.metadata_props["depth_jax"] = json.dumps(job.facts)
    program.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda photos: session.run(["depth"], {"image": photos})[0]


def _reference(job: _Job) -> Any:
    from depth_jax import reference
    from depth_jax.reference import weights

    module = reference.build(job.trained.config.to_dict())
    weights.load(module, flatten(job.trained.variables))
    return module.eval()


def _whole(job: _Job, network: Any) -> Any:
    """`Predictor.apply` around a PyTorch network."""
    import torch

    facts = job.facts

    class Whole(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, image: torch.Tensor) -> torch.Tensor:
            pixels = resample(image.int(), facts["network_size"], torch.tensor).permute(0, 3, 1, 2) / 255
            depth = (self.network(pixels) * facts["depth_scale"]).clamp(min=NEAREST)
            return torch.nn.functional.interpolate(depth[:, None], job.size, mode="bilinear")[:, 0]

    return Whole().eval()


def _test_photos(size: Size) -> np.ndarray:
    """Smooth blobs with fine noise, so that every layer and the resize are exercised."""
    rng = np.random.default_rng(0)
    blobs = np.stack([resize_photo(x, size) for x in rng.integers(0, 224, (3, 6, 8, 3), np.uint8)])
    return blobs + rng.integers(0, 32, blobs.shape, np.uint8)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)


# Each format's writer, the modules that it needs, and the extra that installs them.
FORMATS: dict[str, tuple[Callable[[_Job, str], Run], tuple[str, ...], str]] = {
    "safetensors": (_safetensors, (), ""),
    "onnx": (_onnx, ("torch", "onnxscript", "onnxruntime"), "onnx"),
    "stablehlo": (_stablehlo, (), ""),
    "torch": (_torch, ("torch",), "parity"),
}
