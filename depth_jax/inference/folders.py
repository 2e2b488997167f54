"""Predicting for files and folders: naming the results, and doing the work on several threads."""

import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from depth_jax.camera import Camera
from depth_jax.errors import UserError
from depth_jax.inference.batching import in_parallel
from depth_jax.inference.known import find_known, read_known, read_known_frames
from depth_jax.inference.outputs import Output
from depth_jax.inference.predictor import Predictor
from depth_jax.io import images
from depth_jax.io.ledger import Ledger, content_of
from depth_jax.io.maps import find_maps, read_maps

Plan = dict[Path, dict[Output, Path]]  # Each input's files.

VIDEOS = (".3gp", ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv")
SUFFIXES = (*images.SUFFIXES, *VIDEOS)
LARGE_PIXELS = 16_000_000  # Larger photos are taken one at a time, to bound memory.


def find_inputs(inputs: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The files given and the photos and videos directly inside the folders given, each once; and those skipped."""
    files, skipped = dict[Path, Path](), list[Path]()
    for path in inputs:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        found = [path]
        if path.is_dir():
            inside = sorted(p for p in path.iterdir() if not p.name.startswith("."))
            found = [p for p in inside if p.suffix.lower() in SUFFIXES and not p.is_dir()]
            skipped += sorted({*inside} - {*found})
        if not found:
            raise UserError(
                f"{path} holds no photos or videos; looked for {', '.join(SUFFIXES)}, but not in subfolders."
            )
        files |= {file.resolve(): file for file in found}
    given = {path.resolve() for path in inputs}
    return list(files.values()), [path for path in skipped if path.resolve() not in given]


def plan_outputs(inputs: Sequence[Path], out: Path, outputs: Sequence[Output], known: Path | None = None) -> Plan:
    """An output is named after its input. Inputs that share a name are told apart by their suffix, then by their
    folder. A plan in which an output would still replace an input or another output is refused."""
    if known and known.is_file() and len(inputs) > 1:
        raise UserError(f"{known} is one map, but there are {len(inputs)} inputs. Give a folder with a map for each.")
    alike: dict[str, list[Path]] = {}
    for path in inputs:
        alike.setdefault(path.stem.casefold(), []).append(path)
    names = {path: name for paths in alike.values() for path, name in zip(paths, _names(paths), strict=True)}
    plan = {
        path: {o: out / (names[path] + (o.video_ending if _is_video(path) else o.ending)) for o in outputs}
        for path in inputs
    }
    owners = {
        str(p).casefold(): f"the input {path}" for path in inputs for p in (path.resolve(), path.resolve().parent)
    }
    for path in inputs if known else ():
        found = find_known(known or path, path.stem, is_video=_is_video(path))
        owners[str(found.resolve()).casefold()] = f"the known depth {found}"
    for path, files in plan.items():
        for file in files.values():
            mine = f"the output for {path}"
            if (owner := owners.setdefault(str(file.resolve()).casefold(), mine)) != mine:
                raise UserError(f"{file}, {mine}, would replace {owner}. Rename one, or use another --out for it.")
    return plan


def check_plan(plan: Plan, ledger: Ledger) -> None:
    """Refuses, before anything is written, if any output would replace a file that is not its own."""
    for path, files in plan.items():
        if any(map(os.path.lexists, files.values())):
            ledger.check(files.values(), content_of(path))


def predict_files(
    predictor: Predictor,
    plan: Plan,
    ledger: Ledger,
    model: str,
    *,
    guides: Path | None = None,
    known: Path | None = None,
    depth_scale: float | None = None,
    smooth: bool = False,
    refine: bool = False,
    **options: Any,
) -> Iterator[Camera | UserError]:
    """For each input, the camera that was used, or what was wrong. `model` names the predictor in the ledger."""
    photos, alone = [path for path in plan if not _is_video(path)], threading.Lock()
    shoot: Any = functools.partial(predictor.batched(len(photos)).shoot, **options)

    def predict_video(path: Path) -> Camera:
        from depth_jax.inference import video  # Only a video pays for FFmpeg's import.

        frames = read_known_frames(find_known(known, path.stem, is_video=True), depth_scale) if known else None
        return video.predict_video(path, plan[path], predictor, frames, smooth=smooth, refine=refine, **options)

    def predict_photo(path: Path) -> Camera:
        with contextlib.ExitStack() as stack:
            with images.open_image(path) as image:
                if image.width * image.height > LARGE_PIXELS:
                    stack.enter_context(alone)
                photo = images.read_photo(image)
            del image
            shot = shoot(photo, guides=read_maps(find_maps(guides, path.stem)) if guides else None)
            depths = read_known(find_known(known, path.stem, is_video=False), depth_scale) if known else None
            result = shot.corrected(depths).develop(refine)
            for output, file in plan[path].items():
                output.save(file, result, shot.photo)
        return result.camera

    def attempt(path: Path) -> Camera | UserError:
        try:
            with ledger.writing(plan[path].values(), content_of(path), input=path.name, model=model) as facts:
                camera = (predict_video if _is_video(path) else predict_photo)(path)
                facts["camera"] = dataclasses.asdict(camera)
        except (UserError, OSError) as error:
            return UserError(str(error) if path.name in str(error) else f"{path}: {error}")
        return camera

    yield from in_parallel(attempt, photos)
    yield from map(attempt, filter(_is_video, plan))  # On this thread, so that Ctrl-C reaches them.


def _names(paths: Sequence[Path]) -> list[str]:
    for name in ("{stem}", "{stem}_{suffix}", "{folder}_{stem}", "{folder}_{stem}_{suffix}"):
        names = [name.format(stem=p.stem, suffix=p.suffix[1:], folder=p.absolute().parent.name) for p in paths]
        if len(set(map(str.casefold, names))) == len(names):
            break
    return names


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEOS
