"""A video in, a frame at a time, and its depth out."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from tqdm.auto import tqdm

from depth_jax.camera import Camera
from depth_jax.errors import UserError
from depth_jax.inference.batching import in_parallel
from depth_jax.inference.outputs import Output
from depth_jax.inference.predictor import Predictor
from depth_jax.inference.shots import Shot
from depth_jax.inference.streaming import Stream
from depth_jax.io import pictures
from depth_jax.io.files import explained, replacing
from depth_jax.io.images import Depth
from depth_jax.io.ledger import frames_in
from depth_jax.io.video import Video, VideoFrame, video_writer


def predict_video(
    path: Path,
    files: Mapping[Output, Path],
    predictor: Predictor,
    known: Callable[[int], Depth | None] | None = None,
    *,
    smooth: bool = False,
    refine: bool = False,
    **options: Any,
) -> Camera:
    """Writes all of `files` or none, and gives the camera that it used. `known` gives a frame's known depths."""
    video = Video(path)
    shoot: Any = functools.partial(predictor.batched(video.estimated_count or 0).shoot, **options)
    stream = Stream(shoot, smooth=smooth, refine=refine) if smooth or known else None

    def begin(frame: VideoFrame) -> tuple[VideoFrame, Shot, Any]:
        """All that need not wait for the frame before."""
        return frame, (shot := shoot(frame.pixels)), None if stream else shot.develop(refine)

    with contextlib.ExitStack() as stack:
        color, arrays, folders = None, {}, {}
        for output, file in files.items():
            if file.suffix == ".mp4":
                shots = list(in_parallel(shoot, video.sample(8)))
                ranges = np.array([pictures.depth_range(shot.develop().depth) for shot in shots])
                if known:  # They may move the whole scale.
                    first = Stream(shoot).follow(shots[0], known(0))
                    ranges *= np.median(first.depth / shots[0].develop().depth)
                limits = float(ranges.min()), float(ranges.max())
                color = stack.enter_context(video_writer(file, video.rate))
            elif file.suffix == ".npy":
                arrays[output.map] = stack.enter_context(_npy_writer(file))
            else:
                folders[output] = stack.enter_context(_replacing_frames(file))
        bar = tqdm(in_parallel(begin, video), path.name, video.estimated_count, leave=False, unit="frame", disable=None)
        for index, (frame, shot, result) in enumerate(bar):
            result = stream.follow(shot, known(index) if known else None) if stream else result
            if color:
                color(pictures.depth_picture(result.depth, limits), frame.time)
            for name, write in arrays.items():
                write(result.map(name))
            for output, folder in folders.items():
                output.save(folder / f"{index:06d}.{output.ending.rpartition('.')[2]}", result, shot.photo)
        if known and stream and not stream.corrected:
            raise UserError("The known depth is all holes, in every frame.")
    return result.camera


@contextlib.contextmanager
def _replacing_frames(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder, whose frames take the place of all of `folder`'s if the block succeeds."""
    with explained(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{os.getpid()}.", dir=folder.parent) as draft:
            yield Path(draft)
            folder.mkdir(exist_ok=True)
            for old in frames_in(folder):
                old.unlink()
            for new in frames_in(Path(draft)):
                new.rename(folder / new.name)


@contextlib.contextmanager
def _npy_writer(path: Path) -> Iterator[Callable[[Depth], None]]:
    """One (frames, height, width) array. NumPy leaves room in a header for the first axis to grow."""
    count = 0

    def write(depth: Depth) -> None:
        nonlocal count
        count += 1
        file.seek(0)
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (count, *depth.shape)}
        )
        file.seek(0, os.SEEK_END)
        file.write(depth.astype("<f4").tobytes())

    file: BinaryIO
    with replacing(path) as draft, Path(draft).open("wb") as file:
        yield write
