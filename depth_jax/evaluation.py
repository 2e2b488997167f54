"""Scoring a model, or another tool's predictions, under a protocol."""

import csv
import functools
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from depth_jax import metrics, pictures
from depth_jax.data import Dataset, Example, Frame, open_dataset
from depth_jax.data.frames import Witness
from depth_jax.data.records import examples
from depth_jax.errors import UserError, choose, some
from depth_jax.files import PathLike, write_text
from depth_jax.images import Depth
from depth_jax.inference.predictor import Predictor
from depth_jax.maps import GUIDES, read_map
from depth_jax.protocols import ALIGNMENTS, PROTOCOLS, SIZES, WHOLE_FRAME, Predict, Protocol, flip_averaged

Scores = dict[str, Any]

WORST = 6
EIGEN_LISTS = (
    "--split-file takes the exact frames: train_test_inputs/eigen_test_files_with_gt.txt in github.com/cleinc/bts, "
    "or splits/eigen/test_files.txt in github.com/nianticlabs/monodepth2."
)


def evaluate(
    model: Predictor | PathLike | None = None,
    data: PathLike = "",
    *,
    predictions: PathLike | None = None,
    split: str = "test",
    protocol: str = WHOLE_FRAME.name,
    align: str = "none",
    flip: bool = False,
    refine: bool = False,
    allow_subset: bool = False,
    depth_scale: float | None = None,
    split_file: PathLike | None = None,
    guides: PathLike | None = None,
    data_dir: PathLike | None = None,
    details: PathLike | None = None,
) -> Scores:
    """Scores `model`, or a folder of `predictions` (NAME.npy, in metres), on one split of `data`.

    With `details`, also writes each image's scores to DETAILS_images.csv and the worst to DETAILS_worst.png.
    """
    rules = choose("protocol", protocol, PROTOCOLS)
    choose("alignment", align, ALIGNMENTS)
    if (model is None) == (predictions is None):
        raise UserError("Give either a model or a folder of predictions.")
    if (flip or refine) and predictions is not None:
        raise UserError("--flip and --refine change how a model is run, so they cannot apply to saved predictions.")
    dataset = open_dataset(data, depth_scale=depth_scale, split_file=split_file, truth=rules.truth)
    frames = dataset.split(split)
    _check_supported(rules, dataset, frames, allow_subset)
    dataset.check_unit()
    if model is not None:
        predictor, flip = model if isinstance(model, Predictor) else Predictor.load(model), flip or rules.flip
        if split.lower() != "train" and "witness" in predictor.about:
            _check_unseen(Witness(*predictor.about["witness"]), frames, split)
        if predictor.needs_guides:
            frames = [frame.with_maps(Path(guides or data), GUIDES) for frame in frames]
        predict = from_model(predictor, rules, flip=flip, refine=refine)
    else:
        predict = _from_files(Path(predictions or ""), frames)
    stored = examples(dataset, frames, data_dir)
    rows = score_each(predict, stored, rules, align)
    if details:
        _write_details(
            Path(details), rows, stored, lambda example: rules.pair(predict(example), example.depth, align), rules
        )
    method = {"protocol": protocol, "truth": dataset.truth, "crop": rules.crop, "cap": rules.cap}
    return method | {"align": align, "flip": flip, "refine": refine, "pooled": rules.pooled} | _summarize(rows, rules)


def score(predict: Predict, frames: Sequence[Example], protocol: Protocol = WHOLE_FRAME) -> Scores:
    """Mean scores over the `images` that have valid pixels; those with none are counted as `empty_images`."""
    return _summarize(score_each(predict, frames, protocol), protocol)


def score_each(predict: Predict, frames: Sequence[Example], protocol: Protocol, align: str = "none") -> list[Scores]:
    """Each frame alone, in float64 on the host, so that no score depends on a batch or a device count."""
    rows = []
    for example in tqdm(frames, desc="score", unit="frame", leave=False, delay=2, disable=None):
        prediction, truth = protocol.pair(predict(example), example.depth, align)
        p, g = prediction[truth > 0][None], truth[truth > 0][None]
        if not np.isfinite(p).all():
            raise UserError(f"The prediction for {example.name} has NaN or infinite depths.")
        scores = metrics.depth_metrics(p, g, valid=g > 0) if g.size else {}
        if g.size and "derm" in protocol.extra:
            # Filled truth may still have a few holes, such as beyond max_depth. They count for neither side.
            scores |= metrics.structure_metrics(
                *(np.where(truth > 0, x, x[truth > 0].max()) for x in (prediction, truth))
            )
        rows.append({"name": example.name, "pixels": g.size, **{name: float(x) for name, x in scores.items()}})
    return rows


def from_model(
    predictor: Predictor, protocol: Protocol = WHOLE_FRAME, *, flip: bool = False, refine: bool = False
) -> Predict:
    def run(example: Example) -> Depth:
        return predictor(example.image, camera=example.camera, guides=example.maps or None, refine=refine).depth

    def predict(example: Example) -> Depth:
        if example.camera.assumed:
            example = example._replace(camera=predictor.framing.assumed_camera(example.image.shape[:2]))
        return protocol.show(example, predictor.framing.size, flip_averaged(run) if flip else run)

    return predict


def _summarize(rows: Sequence[Scores], protocol: Protocol) -> Scores:
    scored = [row for row in rows if row["pixels"]]
    if not scored:
        raise UserError(f"None of the {len(rows)} frames has a valid depth under {protocol.name}.")
    names = (*metrics.STANDARD, *protocol.extra)
    columns = {name: np.array([row[name] for row in scored]) for name in (*names, "bias", "pixels")}
    if protocol.pooled:
        means: Scores = metrics.pool(columns, columns["pixels"])
    else:  # DERM is NaN for an image with no edge.
        means = {name: x[~np.isnan(x)].mean() if not np.isnan(x).all() else None for name, x in columns.items()}
    counts = {"images": len(scored), "empty_images": len(rows) - len(scored)}
    return counts | {name: None if means[name] is None else float(means[name]) for name in names}


def _write_details(
    stem: Path, rows: Sequence[Scores], frames: Sequence[Example], pair: Any, protocol: Protocol
) -> None:
    text = io.StringIO()
    table = csv.DictWriter(text, ["name", "pixels", *metrics.STANDARD, *protocol.extra], extrasaction="ignore")
    table.writeheader()
    # A spreadsheet would run a name that starts like a formula.
    table.writerows(row | {"name": "'" * row["name"].startswith(tuple("=+-@\t\r")) + row["name"]} for row in rows)
    write_text(f"{stem}_images.csv", text.getvalue())
    order = sorted(range(len(rows)), key=lambda index: -rows[index].get("abs_rel", -1))
    worst = [frames[index] for index in order[:WORST]]
    panels = [(x.image, np.float32(g), np.float32(p)) for x, (p, g) in zip(worst, map(pair, worst), strict=True)]
    captions = [f"{rows[index]['name']}: AbsRel {rows[index].get('abs_rel', np.nan):.2f}" for index in order[:WORST]]
    pictures.save_picture(f"{stem}_worst.png", pictures.comparison(panels, captions))


def _from_files(folder: Path, frames: Sequence[Frame]) -> Predict:
    if missing := [f"{frame.name}.npy" for frame in frames if not (folder / f"{frame.name}.npy").is_file()]:
        raise UserError(f"{folder} lacks the predictions {some(missing)}.")
    return functools.partial(_read_prediction, folder)


def _read_prediction(folder: Path, example: Example) -> Depth:
    depth = read_map(path := folder / f"{example.name}.npy")
    if depth.ndim != 2 or not np.issubdtype(depth.dtype, np.floating):
        raise UserError(f"{path} holds {depth.dtype} of shape {depth.shape}; expected (height, width) float metres.")
    return np.asarray(depth)


def _check_unseen(witness: Witness, frames: Sequence[Frame], split: str) -> None:
    if witness.is_among(frames):
        raise UserError(
            f"The model trained on some of these {split} frames, so they would flatter it. Score other frames, "
            "or train with a split column in frames.csv. --split train scores training frames."
        )


def _objection(protocol: Protocol, dataset: Dataset, frames: Sequence[Frame]) -> str | None:
    wanted, fits = SIZES[protocol.data]
    for frame in frames:
        if odd := [size for size in (frame.size, frame.depth_size) if not fits(size)]:
            return f"needs {wanted} frames, but {frame.name} is {odd[0]}"
    # An own folder cannot say which kind its sparse depth is.
    is_sparse = dataset.truth == "raw" and protocol.truth != "filled"
    if protocol.truth not in (None, dataset.truth) and not is_sparse:
        hint = ' (dataset.json\'s "filled" says which)' if dataset.layout == "own folder" else ""
        return f"needs {protocol.truth} depth, but this is {dataset.truth}{hint}"
    return None


def _check_supported(protocol: Protocol, dataset: Dataset, frames: Sequence[Frame], allow_subset: bool) -> None:
    if objection := _objection(protocol, dataset, frames):
        others = [name for name, other in PROTOCOLS.items() if not _objection(other, dataset, frames)]
        others += ["kitti-eigen-raw"] * (dataset.truth == "lidar")
        raise UserError(f"{protocol.name} {objection}. This data supports {', '.join(others)}.")
    if protocol.frames not in (None, len(frames)) and not allow_subset:
        raise UserError(
            f"{protocol.name} is defined on {protocol.frames} frames, but this split has {len(frames)}. "
            f"{EIGEN_LISTS + ' ' if protocol.data == 'kitti' else ''}Pass --allow-subset to score them anyway."
        )
