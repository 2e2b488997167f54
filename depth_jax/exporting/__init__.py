"""A model as one self-contained file, which is run and compared with `Predictor` before it takes its place."""

import importlib.util
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from depth_jax.camera import Focal, Size, View
from depth_jax.data.frames import spread
from depth_jax.errors import UserError, choose
from depth_jax.exporting.formats import FORMATS, pure_function
from depth_jax.inference import folders
from depth_jax.inference.predictor import UNCALIBRATED, Predictor
from depth_jax.io.files import PathLike, replacing
from depth_jax.io.images import SUFFIXES, Pixels, read_photo, resize_photo
from depth_jax.io.ledger import Ledger, content_of
from depth_jax.models.files import TrainedModel, find_model

logger = logging.getLogger(__name__)

TOLERANCES = {"float32": 1e-3, "float16": 0.02, "int8": 0.15}  # On the root mean square of the relative error.
RESIZING_TOLERANCE = 5e-3  # Where another library resizes the photo, and may round a pixel the other way.
FEWEST_PHOTOS, MOST_PHOTOS = 8, 80  # For int8. One in four checks it, and the rest calibrate it.
MOST_PIXELS = 50_000_000


def export(
    model: PathLike,
    format: str,
    out: PathLike,
    *,
    size: Size = (480, 640),
    focal: Focal | None = None,
    portable: bool = False,
    precision: str = "float32",
    photos: Sequence[PathLike] = (),
    overwrite: bool = False,
) -> tuple[View, float]:
    """Writes `model` as "safetensors", "onnx", "stablehlo" or "torch", for photos of `size` and `focal` pixels.

    `portable` ONNX is the network alone, in any `precision`. `photos` are files or folders that it is checked on,
    and that calibrate int8. Without `overwrite`, it replaces only an export of the same model.
    Returns what is fixed in it, and its error.
    """
    write, needs, extra = choose("format", format, FORMATS)
    tolerance = choose("precision", precision, TOLERANCES)
    tolerance = RESIZING_TOLERANCE if format in ("onnx", "torch") and not portable else tolerance
    if (portable and format != "onnx") or (not portable and (precision != "float32" or photos)):
        raise UserError("--precision and --photos need --portable, which needs --format onnx.")
    files = _find_photos(photos)
    if precision == "int8" and len(files) < FEWEST_PHOTOS:
        raise UserError(f"int8 is calibrated on {FEWEST_PHOTOS} or more --photos of yours; got {len(files)}.")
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
        view = predictor.view(size, focal)
        if portable:
            found, expected = _write_portable(trained, predictor, view, os.fspath(draft), precision, files)
        else:
            runs = write(trained, view, os.fspath(draft)), pure_function(trained, view)
            found, expected = (run(_test_photos(size)) for run in runs)
        errors = _errors(found, jax.device_get(expected))
        if not (error := max(errors.values()) if precision == "float32" else errors["depth"]) < tolerance:
            raise UserError(f"The {format} export differs from the model by {error:.1e}, so {out} was not written.")
    if focal is not None and not trained.framing.calibrated:
        logger.warning(UNCALIBRATED)
    return view, error


def _write_portable(
    trained: TrainedModel, predictor: Predictor, view: View, path: str, precision: str, files: Sequence[Path]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Gives its maps and the library's, on photos that did not calibrate it."""
    from depth_jax.exporting import portable  # It imports PyTorch.

    photos: list[Pixels] = [resize_photo(read_photo(file).pixels, view.shape) for file in files]
    checked = photos[:: 4 if precision == "int8" else 1] or list(_test_photos(view.shape))
    found = portable.write(trained, view, path, precision, [x for i, x in enumerate(photos) if i % 4])(checked)
    expected = jax.tree.map(lambda *x: np.concatenate(x), *(view.run(x[None], predictor.network) for x in checked))
    if precision != "float32":
        moves = np.abs(np.log(found["depth"] / expected["depth"]))[expected.get("sky", 0 * found["depth"]) < 0.5]
        where, moves = f"{len(checked)} {'of your' if files else 'generated'} photos", 100 * moves
        lost = f"{precision} moves depth by {moves.mean():.2f}% on average, and 99% of it by under"
        logger.info("On %s, %s %.1f%%.", where, lost, np.percentile(moves, 99))
    return found, expected


def _find_photos(paths: Sequence[PathLike]) -> list[Path]:
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return spread([x for x in folders.find_inputs(map(Path, given))[0] if x.suffix.lower() in SUFFIXES], MOST_PHOTOS)


def _errors(found: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> dict[str, float]:
    """Depth's is relative, and leaves out the sky and its very edge, across which rounding may move a pixel."""
    solid, errors = expected["sky"] < 0.45 if "sky" in expected else ..., {}
    for name, x in expected.items():
        size = x if name == "depth" else 1 if name == "sky" else np.abs(x).max() + 1e-12  # A map may pass through 0.
        squares = np.square((np.asarray(found[name]) - x) / size)[solid if name == "depth" else ...]
        errors[name] = float(np.nan_to_num(np.sqrt(squares.sum() / max(squares.size, 1)), nan=np.inf))
    return errors


def _test_photos(size: Size) -> np.ndarray:
    """Smooth blobs with fine noise, so that every layer and the resize are exercised."""
    rng = np.random.default_rng(0)
    blobs = np.stack([resize_photo(x, size) for x in rng.integers(0, 224, (3, 6, 8, 3), np.uint8)])
    return blobs + rng.integers(0, 32, blobs.shape, np.uint8)
