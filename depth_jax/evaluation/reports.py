"""Scoring a model, or another tool's predictions, under a protocol."""

import csv
import functools
import io
import json
import logging
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depth_jax.data import Dataset, Example, Frame, open_dataset
from depth_jax.data.fingerprints import SeenPhotos
from depth_jax.data.frames import SPLITS, digest
from depth_jax.data.records import examples
from depth_jax.errors import UserError, choose, some
from depth_jax.evaluation import metrics
from depth_jax.evaluation.protocols import ALIGNMENTS, PROTOCOLS, SIZES, WHOLE_FRAME, Predict, Protocol
from depth_jax.evaluation.scoring import Scores, from_model, score_each, summarize
from depth_jax.evaluation.sparse import with_known_points
from depth_jax.inference.predictor import UNCALIBRATED, Predictor
from depth_jax.io import pictures
from depth_jax.io.files import PathLike, readable, write_text
from depth_jax.io.images import Depth
from depth_jax.io.ledger import Ledger, content_of
from depth_jax.io.maps import GUIDES, read_map
from depth_jax.models.files import find_model

logger = logging.getLogger(__name__)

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
    known_points: int = 0,
    allow_subset: bool = False,
    allow_seen: bool = False,
    depth_scale: float | None = None,
    split_file: PathLike | None = None,
    guides: PathLike | None = None,
    data_dir: PathLike | None = None,
    each: bool = False,
    details: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
) -> Scores:
    """Scores `model`, or a folder of `predictions` (NAME.npy, in metres), on one split of `data`.

    The model is given `known_points` seeded samples of each frame's truth, which are then not scored.
    With `each`, the result's "each" lists every image's name, scene and scores.
    With `details`, also writes each image's scores to DETAILS_images.csv and the worst to DETAILS_worst.png.
    A `report` gets the result as JSON. Without `overwrite`, those replace only the same evaluation's files.
    """
    rules = choose("protocol", protocol, PROTOCOLS)
    choose("alignment", align, ALIGNMENTS)
    if (model is None) == (predictions is None):
        raise UserError("Give either a model or a folder of predictions.")
    if (flip or refine or known_points) and predictions is not None:
        raise UserError("--flip, --refine and --known-points change how a model is run, not saved predictions.")
    if known_points < 0:
        raise UserError(f"--known-points is {known_points}; expected a count.")
    predictor = None if model is None else model if isinstance(model, Predictor) else Predictor.load(model)
    about, reading = predictor.about if predictor else {}, {"depth_scale": depth_scale, "split_file": split_file}
    dataset, frames = open_split(data, split, protocol, about, allow_subset=allow_subset, **reading)
    if predictor:
        flip = flip or rules.flip
        if predictor.needs_guides:
            frames = [frame.with_maps(Path(guides or data), GUIDES) for frame in frames]
        predict = from_model(predictor.batched(len(frames)), rules, flip=flip, refine=refine)
        if not (allow_seen or SPLITS[split.lower()] == "train"):
            predict = functools.partial(_if_unseen, SeenPhotos(predictor.about), split, predict)
        logger.info("%s", dataset.cameras if predictor.framing.calibrated else UNCALIBRATED)
    else:
        predict = _from_files(Path(predictions or ""), frames)

    files = [f"{details}_images.csv", f"{details}_worst.png"] * bool(details) + ([report] if report else [])
    name = identity = "a Predictor" if isinstance(model, Predictor) else os.fspath(model or predictions or "")
    if files and not isinstance(model, Predictor):
        identity = content_of(find_model(model)) if model else os.path.realpath(name)
    given = [known_points] if known_points else []
    source = digest(repr((identity, [frame.stamp for frame in frames], protocol, *given)).encode())
    with Ledger(overwrite=overwrite).writing(files, source):
        stored: Any = examples(dataset, frames, data_dir)
        if known_points:
            stored = stored.map(functools.partial(with_known_points, count=known_points, protocol=rules))
        rows = score_each(predict, stored, rules, align, checks_unit=bool(predictor) or align == "none")
        scores: Scores = {"model": readable(name), "data": readable(os.fspath(data)), "split": split}
        scores |= {"protocol": protocol, "truth": dataset.truth, "crop": rules.crop, "cap": rules.cap, "align": align}
        scores |= {"flip": flip, "refine": refine, "known_points": known_points, "pooled": rules.pooled}
        scores |= summarize(rows, rules)
        if details:
            _write_details(details, rows, stored, lambda x: rules.pair(predict(x), x.depth, align), rules)
        if report:
            write_text(report, json.dumps(scores, indent=2) + "\n")
    scenes = (row | {"scene": frame.scene} for row, frame in zip(rows, frames, strict=True))
    return scores | {"each": list(scenes)} if each else scores


def open_split(
    data: PathLike, split: str, protocol: str, about: Scores | None = None, *, allow_subset: bool, **reading: Any
) -> tuple[Dataset, list[Frame]]:
    """The frames to score, once the protocol has accepted them. `about` is the model's."""
    dataset = open_dataset(data, truth=(rules := choose("protocol", protocol, PROTOCOLS)).truth, **reading)
    _check_supported(rules, dataset, frames := frames_of(dataset, split, about or {}), allow_subset)
    dataset.check_unit()
    return dataset, frames


def _write_details(
    stem: PathLike, rows: Sequence[Scores], frames: Sequence[Example], pair: Any, protocol: Protocol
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
    pictures.save_picture(f"{stem}_worst.png", pictures.comparison(panels, captions, ["prediction"]))


def frames_of(dataset: Dataset, split: str, about: Mapping[str, Any]) -> list[Frame]:
    """Where the data has no validation split, those are the frames that the model's run held out."""
    has_own = any(frame.split == "validation" for frame in dataset.frames)
    if SPLITS.get(split.lower()) == "validation" and not has_own:
        held_out = set(about.get("held_out", ()))
        if frames := [frame for frame in dataset.frames if frame.split != "test" and frame.key in held_out]:
            return frames
    return dataset.split(split)


def _from_files(folder: Path, frames: Sequence[Frame]) -> Predict:
    files = {readable(path.stem): path for path in folder.glob("*.npy")}
    if missing := [f"{frame.name}.npy" for frame in frames if frame.name not in files]:
        raise UserError(f"{folder} lacks the predictions {some(missing)}.")
    return lambda example: _read_prediction(files[example.name], example.depth.shape)


def _read_prediction(path: Path, size: tuple[int, ...]) -> Depth:
    depth = read_map(path)
    if depth.ndim != 2 or not depth.size or not np.issubdtype(depth.dtype, np.floating):
        raise UserError(f"{path} holds {depth.dtype} of shape {depth.shape}; expected (height, width) float metres.")
    theirs, ours = (math.log(width / height) for height, width in (depth.shape, size))
    if theirs * ours < 0 and min(abs(theirs), abs(ours)) > 0.05:
        raise UserError(f"{path} is {depth.shape} but its truth is {size}. It seems transposed; save (height, width).")
    return np.asarray(depth)


def _if_unseen(seen: SeenPhotos, split: str, predict: Predict, example: Example) -> Depth:
    if example.image in seen:
        raise UserError(
            f"The model trained on the photo of {example.name}, so these {split} frames would flatter it. "
            "Score others, or train with a split column in frames.csv. --split train and --allow-seen score these."
        )
    return predict(example)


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
