"""Predicting for files and folders: naming the results, and doing the work on several threads."""

import concurrent.futures
import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from depth_jax import images
from depth_jax.errors import UserError, choose
from depth_jax.inference import video
from depth_jax.inference.outputs import OUTPUTS
from depth_jax.inference.predictor import WORKERS, Predictor
from depth_jax.maps import find_maps, read_maps

Plan = dict[Path, dict[str, Path]]  # Each input's outputs, by kind.

SUFFIXES = (*images.SUFFIXES, *video.SUFFIXES)
LARGE_PIXELS = 16_000_000  # Larger photos are taken one at a time, to bound memory.


def find_inputs(inputs: Iterable[Path]) -> list[Path]:
    """The files given, and the photos and videos directly inside the folders given, each once."""
    files: dict[Path, Path] = {}
    for path in inputs:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        found = [path]
        if path.is_dir():
            found = sorted(p for p in path.iterdir() if p.suffix.lower() in SUFFIXES and not p.name.startswith("."))
        if not found:
            raise UserError(f"{path} holds no photos or videos; looked for {', '.join(SUFFIXES)}.")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def plan_outputs(inputs: Sequence[Path], out: Path, kinds: Sequence[str]) -> Plan:
    """An output is named after its input. Inputs that share a name are told apart by their suffix, then by their
    folder. A plan in which an output would still replace an input or another output is refused."""
    outputs = {kind: choose("output", kind, OUTPUTS) for kind in kinds}
    alike: dict[str, list[Path]] = {}
    for path in inputs:
        alike.setdefault(path.stem.casefold(), []).append(path)
    names = {path: name for paths in alike.values() for path, name in zip(paths, _names(paths), strict=True)}
    plan = {
        path: {
            kind: out / (names[path] + (o.video_ending if _is_video(path) else o.ending)) for kind, o in outputs.items()
        }
        for path in inputs
    }
    owners = {
        str(p).casefold(): f"the input {path}" for path in inputs for p in (path.resolve(), path.resolve().parent)
    }
    for path, files in plan.items():
        for file in files.values():
            mine = f"the output for {path}"
            if (owner := owners.setdefault(str(file.resolve()).casefold(), mine)) != mine:
                raise UserError(f"{file}, {mine}, would replace {owner}. Rename one, or use another --out for it.")
    return plan


def predict_files(
    predictor: Predictor, plan: Plan, *, guides: Path | None = None, smooth: bool = False, **options: Any
) -> Iterator[bool | UserError]:
    """For each input in turn, whether its camera was assumed, or what was wrong with it."""
    alone = threading.Lock()

    def predict_file(path: Path) -> bool:
        if _is_video(path):
            return video.predict_video(path, plan[path], functools.partial(predictor.predict, **options), smooth=smooth)
        with contextlib.ExitStack() as stack:
            with images.open_image(path) as image:
                if image.width * image.height > LARGE_PIXELS:
                    stack.enter_context(alone)
                photo = images.read_photo(image)
            del image
            result = predictor.predict(
                photo, guides=read_maps(find_maps(guides, path.stem)) if guides else None, **options
            )
            for kind, file in plan[path].items():
                OUTPUTS[kind].save(file, result.depth, photo.pixels, result.camera)
        return result.camera.assumed

    def attempt(path: Path) -> bool | UserError:
        try:
            return predict_file(path)
        except UserError as error:
            return UserError(str(error) if path.name in str(error) else f"{path}: {error}")

    with concurrent.futures.ThreadPoolExecutor(WORKERS) as pool:
        photos = [path for path in plan if not _is_video(path)]
        yield from pool.map(attempt, photos)
    yield from map(attempt, filter(_is_video, plan))  # On this thread, so that Ctrl-C reaches them.


def _names(paths: Sequence[Path]) -> list[str]:
    for name in ("{stem}", "{stem}_{suffix}", "{folder}_{stem}", "{folder}_{stem}_{suffix}"):
        names = [name.format(stem=p.stem, suffix=p.suffix[1:], folder=p.absolute().parent.name) for p in paths]
        if len(set(map(str.casefold, names))) == len(names):
            break
    return names


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in video.SUFFIXES
