"""What each subcommand calls and prints. Its docstring is its help."""

import fnmatch
import importlib.util
import json
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import depth_jax
from depth_jax.errors import UserError, some, span
from depth_jax.io.files import readable, write_text
from depth_jax.io.ledger import Ledger


def predict(args: Namespace) -> int:
    """Write depth in metres for photos and videos."""
    from tqdm.auto import tqdm

    from depth_jax.camera import checks, poses
    from depth_jax.inference import folders, outputs
    from depth_jax.inference.predictor import UNCALIBRATED

    kinds, (inputs, skipped) = [kind.strip().lower() for kind in args.save.split(",")], folders.find_inputs(args.inputs)
    uses = {"depth_scale": ("png16", "known"), "axes": ("ply",), "pose": ("ply",), "max_error": ("ply", "mask")}
    for name, users in uses.items():
        if getattr(args, name) is not None and not {*users} & {*kinds, *(["known"] if args.known else [])}:
            wanted = " or ".join("--known" if user == "known" else f"--save {user}" for user in users)
            raise UserError(f"--{name.replace('_', '-')} does nothing without {wanted}.")
    chosen = outputs.choose_outputs(kinds, scale=args.depth_scale, **_pick(args, "axes pose max_error"))
    plan, ledger = folders.plan_outputs(inputs, args.out, chosen, args.known), Ledger(overwrite=args.overwrite)
    # What is wrong whatever the photo fails here once, rather than for every photo.
    camera = args.intrinsics and checks.as_camera(args.intrinsics)
    if args.focal is not None:
        checks.focal_pixels(args.focal, (1, 1))
    poses.to_world("optical", args.pose)
    folders.check_plan(plan, ledger)
    predictor = depth_jax.Predictor.load(args.model)
    predictor.check_guides(args.guides is not None)
    if "error" in kinds or args.max_error:
        predictor.check_output("error")
    options = _pick(args, "focal guides refine smooth rotate known depth_scale")
    results, cameras = (
        folders.predict_files(predictor, plan, ledger, Path(args.model).name, camera=camera, **options),
        [],
    )
    for result in tqdm(results, "predict", len(plan), unit="file", leave=False, delay=1, disable=None):
        if isinstance(result, UserError):
            tqdm.write(f"depth-jax: {result}", file=sys.stderr)
        else:
            cameras.append(result)
    if cameras:
        print(readable(f"Wrote depth for {len(cameras)} of {len(plan)} files to {args.out}."))
    if skipped:
        print(readable(f"Skipped subfolders, and what is neither a photo nor a video: {some(skipped)}."))
    if known := [camera.focal for camera in cameras if not camera.assumed]:
        source = "--intrinsics" if camera else "EXIF" if args.focal is None else "--focal"
        print(f"{len(known)} had a focal length of {span(known)} pixels, from {source}.")
        if not predictor.framing.calibrated:
            print(UNCALIBRATED)
    if assumed := [camera.focal for camera in cameras if camera.assumed]:
        print(f"{len(assumed)} had no focal length to trust, so the training camera's view was assumed:", end=" ")
        print(f"{span(assumed)} pixels. --focal sets it.")
    return int(len(cameras) < len(plan))


def export(args: Namespace) -> None:
    """Write a model as one file for another runtime, and check that file."""
    options = _pick(args, "size focal portable precision photos overwrite")
    view, error = depth_jax.export(args.model, args.format, args.out, **options)
    size, camera = view.size, view.camera
    print(f"Wrote {args.out}. It ran, and matches the model to {error:.0e}.")
    if args.format != "safetensors":
        source = "assumed; --focal sets it" if camera.assumed else "from --focal"
        print(f"It is for {size[0]}x{size[1]} photos with a focal length of {camera.fx:.1f} pixels ({source}).")
    if args.portable:
        print("Resize each to {0}x{1}, and pass RGB from 0 to 1, as (1, 3, {0}, {1}).".format(*view.shape))


def train(args: Namespace) -> None:
    """Train or fine-tune a model, or resume its training."""
    from depth_jax.cli import printing
    from depth_jax.training import hosts, validation

    config = _config(args, init=args.init, **{"data.guides": args.guides})
    if args.distributed or (args.coordinator, args.processes, args.process_id) != (None, None, None):
        hosts.join(args.coordinator, args.processes, args.process_id)
    scores = depth_jax.train(config, args.workdir, data_dir=args.data_dir)
    if scores:
        print(f"Scores on {scores['validation']['images']} held-out frames:")
        rows = {label: scores[key] for key, label in validation.ROWS.items() if key in scores}
        each = {f"{label} on {name}": x for label, row in rows.items() for name, x in row.get("sets", {}).items()}
        printing.scores(each or rows)
        print(f"Photo, truth and prediction: {args.workdir}/validation.png")
    if hosts.is_leader():
        print(f"Model: {args.workdir}/model.safetensors")
        print(validation.verdict(scores))


def evaluate(args: Namespace) -> None:
    """Score a model, or any tool's predictions, or compare several."""
    from depth_jax.cli import printing

    options = _pick(args, "split protocol align flip refine allow_subset allow_seen overwrite")
    options |= _pick(args, "depth_scale split_file guides data_dir known_points") | {"report": args.json}
    if len(args.model + args.predictions) > 1:
        rows, details = depth_jax.compare(args.model, args.data, predictions=args.predictions, **options), None
    else:
        model, predictions = (next(iter(x), None) for x in (args.model, args.predictions))
        details = args.json and re.sub(r"(?i)\.json$", "", str(args.json))
        scores = depth_jax.evaluate(model, args.data, predictions=predictions, details=details, **options)
        rows = {scores["model"]: scores}
    printing.method(next(iter(rows.values())))
    printing.scores({readable(name): row for name, row in rows.items()})
    if details:
        print(f"Each image's scores: {details}_images.csv. The worst cases: {details}_worst.png.")


def reproduce(args: Namespace) -> None:
    """Train and score the rows of a paper's table, or resume that, and print them beside its figures."""
    from depth_jax.cli import printing
    from depth_jax.reproduction.tables import TABLES

    overrides = args.overrides | ({"data.depth_scale": args.depth_scale} if args.depth_scale else {})
    options = _pick(args, "seeds rows short protocol allow_subset split_file data_dir")
    rows = depth_jax.reproduce(args.table, args.data, args.workdir, overrides=overrides, **options)
    print("Each row trained for {steps:,} steps of {batch_size}.".format(**(first := next(iter(rows.values())))))
    printing.method(first)
    printing.scores(rows, TABLES[args.table].columns)
    print(f"Counts, and the time for one image on {first['device']}:")
    printing.costs(rows)
    if failed := [name for name, row in rows.items() if row["failed"]]:
        print(f"This budget tests nothing: {some(failed)} did no better than ignoring the photo. Train for longer.")
    print(f"All figures: {args.workdir}/{args.table}.json")


def prepare(args: Namespace) -> None:
    """Check a data set, and convert it to records ahead of time."""
    from depth_jax.data import open_dataset
    from depth_jax.data.survey import survey
    from depth_jax.training.run import make_records

    dataset = open_dataset(args.data, depth_scale=args.depth_scale, split_file=args.split_file)
    with Ledger(overwrite=args.overwrite).writing([args.picture], str(Path(args.data).resolve())):
        print(survey(dataset, args.picture), flush=True)
    args.config = args.config or ("cgn_kitti" if dataset.name == "KITTI" else "cgn_nyu")
    uses = {"train": f"training with {args.config}", "test": "evaluation"}
    made = make_records(dataset, _config(args, init=args.init), args.data_dir)
    print(f"Records are ready for {' and for '.join(uses[split] for split in made) or 'nothing'}.")


def summary(args: Namespace) -> None:
    """Count a config's parameters and operations, or list the configs and shipped models."""
    from depth_jax.cli import printing
    from depth_jax.configs import packaged_configs, variants
    from depth_jax.models.files import shipped_models
    from depth_jax.models.summary import summarize

    if not args.config:
        configs, models = {name: variants(name) for name in packaged_configs()}, list(shipped_models())
        print("Configs:", *(f"  {', '.join(names)}" for names in configs.values()), sep="\n")
        print("Shipped models:", f"  {', '.join(models)}", sep="\n")
        _write_json(args, {"configs": [name for names in configs.values() for name in names], "models": models})
        return
    counts = summarize(depth_jax.load_config(args.config, args.overrides))
    rows = [["{} at {}x{}".format(args.config, *counts["size"]), "ours", "paper"]]
    for key in [key for key in counts if key != "size" and not key.startswith("paper_")]:
        paper = f"{counts[f'paper_{key}'] / 1e6:g}M" if f"paper_{key}" in counts else "-"
        rows.append([key.replace("_", " "), f"{counts[key]:,}", paper])
    printing.table(rows)
    _write_json(args, counts)


def parity(args: Namespace) -> int:
    """Check on this device that JAX computes what the PyTorch reference does."""
    if not (importlib.util.find_spec("torch") and importlib.util.find_spec("skimage")):
        raise UserError("parity needs PyTorch and scikit-image. In the project's folder, run: pip install '.[parity]'")
    from depth_jax.parity import cases

    if args.model:
        known = cases.model_cases(args.model, args.image)
    elif args.config:
        known = cases.config_cases(args.config, depth_jax.load_config(args.config, args.overrides))
    else:
        known = cases.all_cases()
    if not (names := fnmatch.filter(known, args.cases)):
        raise UserError(f"No case matches {args.cases!r}; the cases are {', '.join(known)}.")
    width, failed = max(map(len, names)), set()
    print(f"{'case':{width}}  {'quantity':20}  {'error':>7}  {'allowed':>7}")
    for name, checks in zip(names, cases.run([known[name] for name in names]), strict=True):
        for check in checks:
            verdict = f"FAILED: {check.fault}" if check.fault else "ok"
            errors = f"{check.error:7.1e}  {check.tolerance:7.1e}"
            print(f"{name:{width}}  {check.quantity:20}  {errors}  {verdict}", flush=True)
            failed |= {name} if check.fault else set()
    print(f"{len(names) - len(failed)} of {len(names)} cases agree.")
    return int(bool(failed))


def _pick(args: Namespace, names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names.split()}


def _config(args: Namespace, **flags: Any) -> Any:
    flags |= {"data.path": args.data, "data.depth_scale": args.depth_scale, "data.split_file": args.split_file}
    return depth_jax.load_config(args.config, args.overrides | {k: v for k, v in flags.items() if v is not None})


def _write_json(args: Namespace, value: Any) -> None:
    if args.json:
        with Ledger(overwrite=args.overwrite).writing([args.json], f"summary of {args.config}"):
            write_text(args.json, json.dumps(value, indent=2) + "\n")
