"""A model as one self-contained file, which is run and compared with `Predictor` before it takes its place."""

import importlib.util
import logging
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from depth_jax.camera import Focal, Size, View
from depth_jax.errors import UserError, choose
from depth_jax.exporting.formats import FORMATS, pure_function
from depth_jax.inference.predictor import UNCALIBRATED, Predictor
from depth_jax.io.files import PathLike, replacing
from depth_jax.io.images import resize_photo
from depth_jax.io.ledger import Ledger, content_of
from depth_jax.models.files import TrainedModel, find_model

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3  # On the root mean square of the relative error.
MOST_PIXELS = 50_000_000


def export(
    model: PathLike,
    format: str,
    out: PathLike,
    *,
    size: Size = (480, 640),
    focal: Focal | None = None,
    overwrite: bool = False,
) -> tuple[View, float]:
    """Writes `model` as "safetensors", "onnx", "stablehlo" or "torch", for photos of `size` and `focal` pixels.

    Without `overwrite`, it replaces only an export of the same model. Returns what is fixed in it, and its error.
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
        predictor = Predictor(trained, dtype=jnp.float32, specialize=False)
        if predictor.needs_guides:
            raise UserError(
                f"{model} takes its guides from files, so no export can hold all that it needs. Copy its model file."
            )
        view, photos = predictor.view(size, focal), _test_photos(size)
        found, expected = write(trained, view, os.fspath(draft))(photos), pure_function(trained, view)(photos)
        error = float(np.max([_error(found[name], x, name) for name, x in jax.device_get(expected).items()]))
        if not error < TOLERANCE:
            raise UserError(f"The {format} export differs from the model by {error:.1e}, so {out} was not written.")
    if focal is not None and not trained.framing.calibrated:
        logger.warning(UNCALIBRATED)
    return view, error


def _error(found: np.ndarray, expected: np.ndarray, name: str) -> float:
    size = expected if name == "depth" else np.abs(expected).max() + 1e-12  # Another map may pass through 0.
    return np.sqrt(np.mean(np.square((np.asarray(found) - expected) / size)))


def _test_photos(size: Size) -> np.ndarray:
    """Smooth blobs with fine noise, so that every layer and the resize are exercised."""
    rng = np.random.default_rng(0)
    blobs = np.stack([resize_photo(x, size) for x in rng.integers(0, 224, (3, 6, 8, 3), np.uint8)])
    return blobs + rng.integers(0, 32, blobs.shape, np.uint8)
