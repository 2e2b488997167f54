"""Times depth-jax and each PyTorch form in alternating rounds, after checking that they agree."""

import argparse
import fnmatch
import json
import multiprocessing
import shutil
import statistics
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Case, Job, cases
from benchmarks.worker import OURS, serve

FORMS = ("float32", "eager", "compile", "max-autotune")
ROUNDS = 9
ROUND_MS = 200


def make_job(case: Case) -> Job:
    import jax

    jax.config.update("jax_platforms", "cpu")  # Only the workers touch the GPU.
    from depth_jax import load_config
    from depth_jax.models import variable_shapes
    from depth_jax.parity.samples import random_tensors, sample_batch
    from depth_jax.weights import flatten

    config = load_config(case.config)
    return Job(case, random_tensors(flatten(variable_shapes(config))), *sample_batch(case.batch, config.data.size))


def start(case: Case, forms: list[str], device: str) -> dict[str, Connection]:
    job, context, pipes = make_job(case), multiprocessing.get_context("spawn"), {}
    for form in (OURS, *forms):
        pipes[form], theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, form, device), name=f"{case} {form}").start()
    for pipe in pipes.values():
        pipe.send(job)
    return pipes


def await_ready(case: Case, pipes: dict[str, Connection], deadline: float) -> dict[str, tuple[np.ndarray, float]]:
    """The answer and compile time of each form that is ready in time. The rest are stopped, and named."""
    ready = {}
    for form, pipe in pipes.items():
        try:
            if pipe.poll(max(deadline - time.monotonic(), 0)):
                ready[form] = pipe.recv()
                continue
            print(f"{case}: {form} was still compiling at the deadline.")
        except EOFError:
            print(f"{case}: {form} failed.")
        for child in multiprocessing.active_children():
            if child.name == f"{case} {form}":
                child.kill()
    return ready


def race(pipes: dict[str, Connection], ready: dict[str, tuple[np.ndarray, float]], device: str) -> dict[str, Any]:
    def timed(form: str, calls: int) -> float:
        time.sleep(0.05)  # Lets the last contender's threads stop spinning.
        pipes[form].send(calls)
        return pipes[form].recv()

    ours, tolerance = ready[OURS][0], 0.05 if device == "gpu" else 1e-3
    errors = {form: float(np.linalg.norm(answer - ours) / np.linalg.norm(ours)) for form, (answer, _) in ready.items()}
    if not all(error < tolerance for error in errors.values()):
        raise SystemExit(f"The contenders' answers differ from ours by {errors}.")
    calls = {form: max(round(ROUND_MS / min(timed(form, 2), timed(form, 3))), 2) for form in ready}
    rounds = [{form: timed(form, calls[form]) for form in ready} for _ in range(ROUNDS)]
    forms = {}
    for form, (_, seconds) in ready.items():
        low, median, high = statistics.quantiles([times[form] for times in rounds])
        forms[form] = {"ms": median, "quartiles_ms": [low, high], "ready_s": seconds, "error": errors[form]}
        pipes[form].send(0)
    ours_ms, peer = forms[OURS]["ms"], min(forms.keys() - {OURS}, key=lambda form: forms[form]["ms"])
    peer_ms = forms[peer]["ms"]
    return {"ours_ms": ours_ms, "peer": peer, "peer_ms": peer_ms, "ratio": peer_ms / ours_ms, "forms": forms}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--cases", default="*", metavar="PATTERN", help="such as '*infer*'; commas separate several")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS, help="PyTorch's (default: all)")
    parser.add_argument("--patience", type=float, default=1800, metavar="SECONDS", help="allowed for compiling")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="gpu" if shutil.which("nvidia-smi") else "cpu")
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args()
    known = cases(args.device)
    names = [name for name in known if any(fnmatch.fnmatch(name, part) for part in args.cases.split(","))]
    if not names:
        parser.error(f"No case matches {args.cases!r}; the cases are {', '.join(known)}.")

    results = []
    try:
        # With cores to spare, cases compile together. Nothing is timed until all of them are idle.
        for group in [names] if multiprocessing.cpu_count() >= 16 else [[name] for name in names]:
            deadline = time.monotonic() + args.patience
            pipes = {name: start(known[name], args.forms, args.device) for name in group}
            ready = {name: await_ready(known[name], pipes[name], deadline) for name in group}
            for name in group:
                if OURS not in ready[name] or len(ready[name]) < 2:
                    print(f"{name}: nothing to compare.")
                    continue
                result = {"case": name, "device": args.device, **race(pipes[name], ready[name], args.device)}
                times = ", ".join(f"{form} {timing['ms']:.3f}" for form, timing in result["forms"].items())
                print(f"{name} on {args.device}: {result['ratio']:.2f}x {result['peer']}. In ms: {times}.")
                results.append(result)
                if args.json:
                    args.json.write_text(json.dumps(results, indent=2) + "\n")
    finally:
        for child in multiprocessing.active_children():
            child.kill()
    raise SystemExit(len(results) < len(names))


if __name__ == "__main__":
    main()
