"""What each subcommand calls and prints. Its docstring is its help."""

import fnmatch
import importlib.util
import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import depth_jax
from depth_jax.errors import UserError
from depth_jax.files import write_text


def predict(args: Namespace) -> int:
    """Write depth in metres for photos and videos."""
    from tqdm.auto import tqdm

    from depth_jax.inference import batch

    kinds = [kind.strip().lower() for kind in args.save.split(",")]
    plan = batch.plan_outputs(batch.find_inputs(args.inputs), args.out, kinds)
    camera = depth_jax.Camera(*args.intrinsics) if args.intrinsics else None
    if args.focal is not None:
        depth_jax.Camera.centred(args.focal, (1, 1))  # A bad one fails here once, rather than for every photo.
    predictor = depth_jax.Predictor.load(args.model)
    predictor.check_guides(args.guides is not None)
    options = {name: getattr(args, name) for name in ("focal", "guides", "refine", "smooth")}
    results = batch.predict_files(predictor, plan, camera=camera, **options)
    done = assumed = 0
    for result in tqdm(results, "predict", len(plan), unit="file", leave=False, delay=1, disable=None):
        if isinstance(result, UserError):
            tqdm.write(f"depth-jax: {result}", file=sys.stderr)
        else:
            done, assumed = done + 1, assumed + result
    if done:
        print(f"Wrote depth for {done} of {len(plan)} files to {args.out}.")
    if assumed:
        print(f"{assumed} had no focal length, so the training camera's view was assumed. --focal sets it.")
    return int(done < len(plan))


def export(args: Namespace) -> None:
    """Write a model as one file for another runtime, and check that file."""
    size, camera, error = depth_jax.export(args.model, args.format, args.out, size=args.size, focal=args.focal)
    print(f"Wrote {args.out}. It ran, and matches the model to {error:.0e}.")
    if args.format != "safetensors":
        source = "assumed; --focal sets it" if camera.assumed else "as given"
        print(f"It is for {size[0]}x{size[1]} photos with a focal length of {camera.fx:.1f} pixels ({source}).")


def train(args: Namespace) -> None:
    """Train or fine-tune a model, or resume its training."""
    from depth_jax.training import hosts

    config = _config(args, init=args.init, **{"data.guides": args.guides})
    if args.distributed or (args.coordinator, args.processes, args.process_id) != (None, None, None):
        hosts.join(args.coordinator, args.processes, args.process_id)
    scores = depth_jax.train(config, args.workdir, data_dir=args.data_dir)
    if scores:
        print(f"Scores on {scores['validation']['images']} held-out frames:")
        names = {"before": "before", "validation": "model", "mean_depth_map": "mean depth map"}
        _print_scores({label: scores[key] for key, label in names.items() if key in scores})
        print(f"Photo, truth and prediction: {args.workdir}/validation.png")
    if hosts.is_leader():
        print(f"Model: {args.workdir}/model.safetensors")


def evaluate(args: Namespace) -> None:
    """Score a model, or any tool's predictions."""
    names = "predictions split protocol align flip refine allow_subset depth_scale split_file guides data_dir"
    options = {name: getattr(args, name) for name in names.split()}
    details = args.json and args.json.with_suffix("")
    scores = depth_jax.evaluate(args.model, args.data, details=details, **options)
    empty = f" ({scores['empty_images']} more have no valid depth)" if scores["empty_images"] else ""
    method = [
        f"{scores['truth']} truth",
        "rows {}:{} and columns {}:{}".format(*scores["crop"]) if scores["crop"] else "no crop",
        "between {:g} and {:g} m".format(*scores["cap"]) if scores["cap"] else "no cap",
        "pooled" if scores["pooled"] else "per image",
        "no rescaling" if args.align == "none" else f"{args.align} alignment, so not metric",
        "flip averaging" if scores["flip"] else "no flipping",
        *(["refined"] if args.refine else []),
    ]
    print(f"{scores['protocol']} on {scores['images']} {args.split} frames{empty}: {', '.join(method)}.")
    _print_scores({str(args.model or args.predictions): scores})
    _write_json(args.json, scores)
    if details:
        print(f"Each image's scores: {details}_images.csv. The worst cases: {details}_worst.png.")


def prepare(args: Namespace) -> None:
    """Check a data set, and convert it to records ahead of time."""
    from depth_jax.data import open_dataset
    from depth_jax.training import preparing

    dataset = open_dataset(args.data, depth_scale=args.depth_scale, split_file=args.split_file)
    survey = preparing.survey(dataset, args.picture)
    print(f"{dataset.name}, in the layout {dataset.layout!r}, with {dataset.truth} depth.")
    print("Frames:", ", ".join(f"{count} {split}" for split, count in survey.splits.items()))
    print(f"In {survey.sampled} of them, depth runs from {survey.nearest:.2f} to {survey.farthest:.2f} m,", end=" ")
    print(f"and {survey.holes:.1%} of pixels are holes. Contact sheet: {args.picture}", flush=True)
    args.config = args.config or ("cgn_kitti" if dataset.name == "KITTI" else "cgn_nyu")
    uses = {"train": f"training with {args.config}", "test": "evaluation"}
    made = preparing.prepare(dataset, _config(args), args.data_dir)
    print(f"Records are ready for {' and for '.join(uses[split] for split in made) or 'nothing'}.")


def summary(args: Namespace) -> None:
    """Count a config's parameters and operations, or list the configs and shipped models."""
    from depth_jax.config import packaged_configs, variants
    from depth_jax.model_file import shipped_models
    from depth_jax.summary import summarize

    if not args.config:
        configs, models = {name: variants(name) for name in packaged_configs()}, list(shipped_models())
        print("Configs:", *(f"  {', '.join(names)}" for names in configs.values()), sep="\n")
        print("Shipped models:", f"  {', '.join(models)}", sep="\n")
        _write_json(args.json, {"configs": [name for names in configs.values() for name in names], "models": models})
        return
    counts = summarize(depth_jax.load_config(args.config, args.overrides))
    rows = [["{} at {}x{}".format(args.config, *counts["size"]), "ours", "paper"]]
    for key in [key for key in counts if key != "size" and not key.startswith("paper_")]:
        paper = f"{counts[f'paper_{key}'] / 1e6:g}M" if f"paper_{key}" in counts else "-"
        rows.append([key.replace("_", " "), f"{counts[key]:,}", paper])
    _print_table(rows)
    _write_json(args.json, counts)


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
            print(
                f"{name:{width}}  {check.quantity:20}  {check.error:7.1e}  {check.tolerance:7.1e}  {verdict}",
                flush=True,
            )
            failed |= {name} if check.fault else set()
    print(f"{len(names) - len(failed)} of {len(names)} cases agree.")
    return int(bool(failed))


def _config(args: Namespace, **flags: Any) -> Any:
    flags |= {"data.path": args.data, "data.depth_scale": args.depth_scale, "data.split_file": args.split_file}
    return depth_jax.load_config(args.config, args.overrides | {k: v for k, v in flags.items() if v is not None})


def _print_scores(rows: Mapping[str, Mapping[str, Any]]) -> None:
    keys = [key for key, value in next(iter(rows.values())).items() if isinstance(value, float)]
    _print_table([["", *keys], *([name, *(f"{row[key]:.3f}" for key in keys)] for name, row in rows.items())])


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print(name.ljust(first), *(cell.rjust(width) for cell, width in zip(cells, widths, strict=True)), sep="  ")


def _write_json(path: Path | None, value: Any) -> None:
    if path:
        write_text(path, json.dumps(value, indent=2) + "\n")
