"""Times depth-jax and each PyTorch form in alternating rounds, after checking that they agree."""

import argparse
import concurrent.futures
import fnmatch
import json
import multiprocessing
import os
import shutil
import statistics
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cases import Case, Job, cases
from benchmarks.worker import FUSED, ONNX, OPENVINO, OURS, serve
from depth_jax.cli.process import HUGE_PAGES
from depth_jax.parity.checks import relative_error

FORMS = ("float32", "eager", "compile", "max-autotune")
ROUNDS = 9  # Or 3, for a case that takes over a fifth of a second.
ROUND_MS = 200


def make_job(case: Case, dtype: str, path: str) -> Job:
    import jax

    jax.config.update("jax_platforms", "cpu")  # Only the workers touch the GPU.
    from depth_jax.models import variable_shapes
    from depth_jax.models.tensors import flatten
    from depth_jax.parity.samples import random_tensors, sample_batch

    config = case.load()
    return Job(
        case, dtype, path, random_tensors(flatten(variable_shapes(config))), *sample_batch(case.batch, config.data.size)
    )


class Worker(NamedTuple):
    pipe: Connection
    answer: np.ndarray
    ready_s: float

    def time(self, calls: int) -> float:
        time.sleep(0.05)  # Lets the last contender's threads stop spinning.
        self.pipe.send(calls)
        return self.pipe.recv()


def start(job: Job, form: str, device: str) -> Worker | None:
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    (process := context.Process(target=serve, args=(theirs, form, device))).start()
    print(f"Starting {form} for {job.case}, as process {process.pid}.", flush=True)
    theirs.close()
    pipe.send(job)
    try:
        worker = Worker(pipe, *pipe.recv())
    except EOFError:
        print(f"{form} failed for {job.case}, as shown above, and is left out.", flush=True)
        return None
    print(f"{form} is ready for {job.case} after {worker.ready_s:.0f} s.", flush=True)
    return worker


def race(workers: dict[str, Worker], dtype: str, profile: Path | None) -> dict[str, Any] | None:
    if OURS not in workers or not workers.keys() & FORMS:
        return None
    ours, tolerance = workers[OURS].answer, 0.02 if dtype == "bfloat16" else 1e-3
    errors = {form: relative_error(worker.answer, ours) for form, worker in workers.items()}
    if max(errors.values()) > tolerance:
        print(f"The contenders' answers differ from ours by {errors}.", flush=True)
        return None
    calls = {form: max(round(ROUND_MS / worker.time(1)), 1) for form, worker in workers.items()}
    rounds = [
        {form: worker.time(calls[form]) for form, worker in workers.items()}
        for _ in range(ROUNDS if max(calls.values()) > 1 else 3)
    ]
    forms: dict[str, Any] = {}
    for form, worker in workers.items():
        low, median, high = statistics.quantiles([times[form] for times in rounds], method="inclusive")
        forms[form] = {"ms": median, "quartiles_ms": [low, high], "ready_s": worker.ready_s, "error": errors[form]}
        if profile and form in (OURS, FUSED):
            worker.pipe.send(profile / form)
        worker.pipe.send(0)
        forms[form]["peak_gb"] = worker.pipe.recv()
    ours_ms, peer = forms[OURS]["ms"], min(forms.keys() & FORMS, key=lambda form: forms[form]["ms"])
    peer_ms = forms[peer]["ms"]
    return {"ours_ms": ours_ms, "peer": peer, "peer_ms": peer_ms, "ratio": peer_ms / ours_ms, "forms": forms}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--cases", default="*", metavar="PATTERN", help="such as '*infer*'; commas separate several")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS, help="PyTorch's (default: all)")
    parser.add_argument(
        "--also", nargs="+", choices=(FUSED, ONNX, OPENVINO), default=(), help="further columns, outside the ratio"
    )
    parser.add_argument("--device", choices=("cpu", "gpu"), default="gpu" if shutil.which("nvidia-smi") else "cpu")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), help="for both sides (default: bfloat16 on a GPU)")
    parser.add_argument("--path", choices=("auto", "fused"), default="auto", help="ours")
    parser.add_argument("--together", action="store_true", help="compile all contenders at once, to save time")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="for traces of our calls")
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args()
    known, dtype = cases(args.device), args.dtype or ("bfloat16" if args.device == "gpu" else "float32")
    names = [name for name in known if any(fnmatch.fnmatch(name, part) for part in args.cases.split(","))]
    if not names:
        parser.error(f"No case matches {args.cases!r}; the cases are {', '.join(known)}.")

    os.environ.update(HUGE_PAGES)  # For every contender, as the command sets it.
    results = []
    try:
        for group in [names] if args.together else [[name] for name in names]:
            # By default one at a time: both frameworks choose kernels by timing them, which a neighbour disturbs.
            with concurrent.futures.ThreadPoolExecutor(64 if args.together else 1) as pool:
                starts = {}
                for name in group:
                    job = make_job(known[name], dtype, args.path)
                    also = [form for form in args.also if form == FUSED or not job.case.train]
                    starts[name] = {x: pool.submit(start, job, x, args.device) for x in (OURS, *args.forms, *also)}
            for name, forms in starts.items():
                workers = {form: worker for form, future in forms.items() if (worker := future.result())}
                if result := race(workers, dtype, args.profile and args.profile / name):
                    times = ", ".join(f"{form} {timing['ms']:.3f}" for form, timing in result["forms"].items())
                    print(f"{name}: {result['ratio']:.2f}x {result['peer']}. In ms: {times}.", flush=True)
                    results.append({"case": name, "device": args.device, "dtype": dtype, **result})
                if args.json:
                    args.json.write_text(json.dumps(results, indent=2) + "\n")
    finally:
        for child in multiprocessing.active_children():
            child.kill()
    raise SystemExit(len(results) < len(names))


if __name__ == "__main__":
    main()
