"""A video in, a frame at a time, and its depth out."""

import collections
import concurrent.futures
import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
from tqdm.auto import tqdm

from depth_jax import pictures
from depth_jax.errors import UserError
from depth_jax.files import replacing
from depth_jax.images import Depth, Pixels
from depth_jax.inference.outputs import OUTPUTS
from depth_jax.inference.predictor import Prediction
from depth_jax.inference.smoothing import Smoother

SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm")

Predict = Callable[[Pixels], Prediction]


class Video(contextlib.AbstractContextManager["Video"]):
    """Upright RGB frames."""

    def __init__(self, path: Path) -> None:
        self.path, self._capture = path, cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
        self.rate, self.count = self._capture.get(cv2.CAP_PROP_FPS), int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        if not (self._capture.grab() and self.rate > 0):
            raise UserError(f"{path} is not a readable video.")

    def __exit__(self, *_: object) -> None:
        self._capture.release()

    def __iter__(self) -> Iterator[Pixels]:
        self._capture.open(str(self.path.absolute()), cv2.CAP_FFMPEG)  # Seeking is not exact in every container.
        done = 0
        while (frame := self._read()) is not None:
            done += 1
            yield frame
        if done < 0.9 * self.count - 2:  # Some containers only estimate their length.
            raise UserError(f"{self.path} is damaged: it ends after {done} of its {self.count} frames.")

    def sample(self, count: int) -> Iterator[Pixels]:
        yield cv2.cvtColor(self._capture.retrieve()[1], cv2.COLOR_BGR2RGB)
        for index in np.unique(np.linspace(0, max(self.count - 1, 0), count).astype(int))[1:]:
            if self._capture.set(cv2.CAP_PROP_POS_FRAMES, index) and (frame := self._read()) is not None:
                yield frame

    def _read(self) -> Pixels | None:
        found, frame = self._capture.read()
        return cv2.cvtColor(frame, cv2.COLOR_BGR2RGB) if found else None


def predict_video(path: Path, outputs: dict[str, Path], predict: Predict, *, smooth: bool) -> bool:
    """Writes `outputs`, by kind, and says whether the camera was assumed."""
    smoother = Smoother() if smooth else lambda photo, depth: depth
    with contextlib.ExitStack() as stack:
        video, writers = stack.enter_context(Video(path)), []
        if "color" in outputs:
            ranges = np.array([pictures.depth_range(predict(frame).depth) for frame in video.sample(8)])
            limits = float(ranges.min()), float(ranges.max())
            writers.append(stack.enter_context(_color_writer(outputs["color"], video.rate, limits)))
        if "npy" in outputs:
            writers.append(stack.enter_context(_npy_writer(outputs["npy"])))
        frames = tqdm(_ahead(predict, video), path.name, max(video.count, 0), leave=False, unit="frame", disable=None)
        for index, (photo, result) in enumerate(frames):
            depth = smoother(photo, result.depth)
            for write in writers:
                write(depth)
            for kind in outputs.keys() - {"color", "npy"}:
                name = f"{index:06d}.{OUTPUTS[kind].ending.rpartition('.')[2]}"
                OUTPUTS[kind].save(outputs[kind] / name, depth, photo, result.camera)
    return result.camera.assumed


def _ahead(predict: Predict, video: Video) -> Iterator[tuple[Pixels, Prediction]]:
    """The network runs two frames ahead of the writing, and no further."""
    queue: collections.deque[Any] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for frame in video:
            queue.append(pool.submit(lambda frame: (frame, predict(frame)), frame))
            if len(queue) > 2:
                yield queue.popleft().result()
        yield from (pending.result() for pending in queue)


@contextlib.contextmanager
def _color_writer(path: Path, rate: float, limits: pictures.Range) -> Iterator[Callable[[Depth], None]]:
    writer, count = cv2.VideoWriter(), 0

    def write(depth: Depth) -> None:
        nonlocal count
        pixels = pictures.with_scale_bar(pictures.colorize(depth, limits), limits)
        pixels = np.pad(pixels, [(0, len(pixels) % 2), (0, pixels.shape[1] % 2), (0, 0)], "edge")  # As the codec needs.
        if not (
            writer.isOpened()
            or writer.open(os.fspath(draft), cv2.VideoWriter.fourcc(*"mp4v"), rate, pixels.shape[1::-1])
        ):
            raise UserError(f"Could not write {path}.")
        writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        count += 1

    with replacing(path) as draft:
        try:
            yield write
        finally:
            writer.release()
        if cv2.VideoCapture(os.fspath(draft)).get(cv2.CAP_PROP_FRAME_COUNT) != count:  # OpenCV reports no failed write.
            raise UserError(f"Could not write all of {path}. The disk may be full.")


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
