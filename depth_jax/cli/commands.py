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

METRICS = ("d1", "d2", "d3", "abs_rel", "sq_rel", "rmse", "rmse_log", "log10", "silog", "mae")


def predict(args: Namespace) -> int:
    """Write depth in metres for photos."""
    from tqdm.auto import tqdm

    from depth_jax.inference import batch

    kinds = [kind.strip().lower() for kind in args.save.split(",")]
    plan = batch.plan_outputs(batch.find_photos(args.inputs), args.out, kinds)
    camera = depth_jax.Camera(*args.intrinsics) if args.intrinsics else None
    if args.focal is not None:
        depth_jax.Camera.centred(args.focal, (1, 1))  # A bad one fails here once, rather than for every photo.
    predictor = depth_jax.Predictor.load(args.model)
    done = assumed = 0
    for photo, outputs in tqdm(plan.items(), "predict", unit="photo", leave=False, delay=1, disable=None):
        try:
            result = predictor(photo, args.focal, camera=camera)
        except UserError as error:
            tqdm.write(f"depth-jax: {error}", file=sys.stderr)
            continue
        batch.save_outputs(outputs, result.depth)
        done, assumed = done + 1, assumed + result.camera.assumed
    if done:
        print(f"Wrote depth for {done} of {len(plan)} photos to {args.out}.")
    if assumed:
        print(f"{assumed} had no focal length, so the training camera's view was assumed. --focal sets it.")
    return int(done < len(plan))


def train(args: Namespace) -> None:
    """Train a model, or resume its training."""
    flags = {"data.path": args.data, "data.depth_scale": args.depth_scale}
    config = depth_jax.load_config(args.config, args.overrides | {k: v for k, v in flags.items() if v is not None})
    if scores := depth_jax.train(config, args.workdir, data_dir=args.data_dir):
        print(f"Scores on {scores['validation']['images']} held-out frames:")
        _print_scores({"model": scores["validation"], "mean depth map": scores["mean_depth_map"]})
        print(f"Photo, truth and prediction: {args.workdir / 'validation.png'}")
    print(f"Model: {args.workdir / 'model.safetensors'}")


def evaluate(args: Namespace) -> None:
    """Score a model, or any tool's predictions."""
    options = ("predictions", "split", "protocol", "allow_subset", "depth_scale", "data_dir")
    scores = depth_jax.evaluate(args.model, args.data, **{name: getattr(args, name) for name in options})
    empty = f" ({scores['empty_images']} more have no valid depth)" if scores["empty_images"] else ""
    print(f"{scores['protocol']} on {scores['images']} {args.split} frames{empty}, with no rescaling or flipping:")
    _print_scores({str(args.model or args.predictions): scores})
    _write_json(args.json, scores)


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
    for key in ("parameters", "decoder_parameters", "decoder_operations"):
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


def _print_scores(rows: Mapping[str, Mapping[str, float]]) -> None:
    _print_table([["", *METRICS], *([name, *(f"{row[key]:.3f}" for key in METRICS)] for name, row in rows.items())])


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print(name.ljust(first), *(cell.rjust(width) for cell, width in zip(cells, widths, strict=True)), sep="  ")


def _write_json(path: Path | None, value: Any) -> None:
    if path:
        write_text(path, json.dumps(value, indent=2) + "\n")
