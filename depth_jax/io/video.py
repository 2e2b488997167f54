"""Video in and out, through PyAV, with each frame's own timestamp."""

import contextlib
import os
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from depth_jax.camera import Size
from depth_jax.errors import UserError
from depth_jax.io.files import replacing
from depth_jax.io.images import Pixels, check_size

TICK = Fraction(1, 90_000)  # Seconds. MPEG's clock, which every usual frame rate divides.
BT601 = 6  # The colour matrix that frames are converted with, as a file names it.


class VideoFrame(NamedTuple):
    pixels: Pixels
    time: Fraction  # Seconds since the first frame.


class Video:
    """Upright RGB frames with square pixels, all of the first one's `size`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as (container, stream):
            first = next(container.decode(stream), None)
            if first is None:
                raise UserError(f"{path} is not a readable video: it has no frames.")
            self.rate: Fraction = stream.guessed_rate or stream.average_rate or Fraction(25)
            self.estimated_count = round((container.duration or 0) / av.time_base * self.rate)
            self._stored = first.height, max(round(first.width * (stream.sample_aspect_ratio or 1)), 1)
            self._turns = round(first.rotation / 90) % 4
        self.size: Size = (self._stored[1], self._stored[0]) if self._turns % 2 else self._stored
        check_size(self.size)

    def __iter__(self) -> Iterator[VideoFrame]:
        start, time = None, -1 / self.rate
        with self._open() as (container, stream):
            stream.codec_context.thread_type = "SLICE"  # Threads that take whole frames would hide errors.
            # AVI stamps frames in the order stored, which is not always the order shown.
            is_stamped = not (container.format.name == "avi" and stream.codec_context.has_b_frames)
            for frame in self._decode(container, stream):
                start = frame.pts if start is None else start
                stamp = (frame.pts - start) * stream.time_base if is_stamped and frame.pts is not None else time
                time = stamp if stamp >= time + TICK else time + 1 / self.rate
                yield VideoFrame(self._pixels(frame), time)

    def sample(self, count: int) -> Iterator[Pixels]:
        """The first frame, and the key frames nearest to evenly spaced times."""
        with self._open() as (container, stream):
            yield self._pixels(next(container.decode(stream)))
            for share in np.linspace(0, 1, count)[1:] if container.duration else ():
                with contextlib.suppress(av.FFmpegError, StopIteration):  # Reading it through will say what is wrong.
                    container.seek(int((container.start_time or 0) + share * container.duration))
                    yield self._pixels(next(container.decode(stream)))

    def _decode(self, container: Any, stream: Any) -> Iterator[Any]:
        """A header's count of frames is an estimate, so damage is judged by what the file fails to deliver."""
        listed, packets, frames, end, last = len(stream.index_entries), 0, 0, 0.0, 0
        for packet in container.demux():
            if packet.size and packet.dts is not None:
                end = max(end, float((max(packet.dts, packet.pts or 0) + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index != stream.index:
                continue
            packets, last = packets + bool(packet.size), packet.dts or last
            for frame in packet.decode():
                if frame.is_corrupt or packet.is_corrupt:
                    raise UserError(f"{self.path} is damaged at frame {frames}.")
                frames += 1
                yield frame
        if container.format.name == "avi":  # It indexes every frame, and its count includes those that it skips.
            is_short = packets < listed or (not listed and last + 2 < stream.frames)
        else:
            length = (container.duration or 0) / av.time_base
            is_short = end < length - max(0.5, 0.02 * length)
        if is_short:
            raise UserError(f"{self.path} is damaged: only {frames} of its frames can be read.")

    def _pixels(self, frame: Any) -> Pixels:
        height, width = self._stored
        pixels = frame.to_ndarray(format="rgb24", width=width, height=height, interpolation="BICUBIC")
        return np.ascontiguousarray(np.rot90(pixels, self._turns))

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        try:
            # A playlist under a video's name could otherwise make FFmpeg fetch what it lists.
            with av.open(os.fspath(self.path.absolute()), options={"protocol_whitelist": "file"}) as container:
                if not container.streams.video:
                    raise UserError(f"{self.path} is not a readable video: it has no picture.")
                yield container, container.streams.best("video")
        except av.FFmpegError as error:
            raise UserError(f"{self.path} is damaged, or is not a video: {error.strerror}.") from error


@contextlib.contextmanager
def video_writer(path: Path, rate: Fraction) -> Iterator[Callable[[Pixels, Fraction], None]]:
    """Takes frames of one size, each with its time, and writes H.264 that a browser plays."""

    def write(pixels: Pixels, time: Fraction) -> None:
        pixels = np.pad(pixels, [(0, len(pixels) % 2), (0, pixels.shape[1] % 2), (0, 0)], "edge")  # As the codec needs.
        if not codec.is_open:
            codec.height, codec.width = pixels.shape[:2]
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts, frame.time_base = round(time / TICK), TICK
        container.mux(stream.encode(frame))

    with replacing(path) as draft:
        try:
            with av.open(os.fspath(Path(draft).absolute()), "w", "mp4", {"movflags": "+faststart"}) as container:
                stream: Any = container.add_stream("libx264", rate, {"preset": "veryfast", "crf": "20", "bf": "0"})
                codec = stream.codec_context
                codec.pix_fmt, codec.time_base, codec.colorspace = "yuv420p", TICK, BT601
                yield write
                container.mux(stream.encode())
        except av.FFmpegError as error:
            raise UserError(f"Could not write {path}: {error.strerror}.") from error
