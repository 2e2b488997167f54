"""What every reader yields."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from depth_jax.camera import Camera, Size
from depth_jax.errors import UserError, choose, some
from depth_jax.images import Depth, Pixels

SPLITS = {"train": "train", "val": "validation", "validation": "validation", "test": "test"}


class Example(NamedTuple):
    name: str
    image: Pixels
    depth: Depth  # float32 metres, 0 in holes. It covers the photo's view, perhaps at another resolution.
    camera: Camera


@dataclasses.dataclass(frozen=True)
class Frame:
    """An example that has not been decoded."""

    name: str
    size: Size
    depth_size: Size
    camera: Camera
    load: Callable[[], tuple[Pixels, Depth]]
    stamp: str  # Changes whenever `load` would give something else.
    split: str | None = None
    scene: str | None = None


@dataclasses.dataclass(frozen=True)
class Dataset:
    name: str
    frames: Sequence[Frame]
    max_depth: float | None = None  # Metres; anything farther is a hole.
    filled: bool = False

    def __post_init__(self) -> None:
        trained = {frame.scene for frame in self.frames if frame.split == "train"}
        if shared := sorted({f.scene for f in self.frames if f.scene in trained and f.scene and f.split != "train"}):
            raise UserError(f"{self.name} has scenes both in and out of train: {some(shared)}. Give each one split.")

    def split(self, name: str) -> list[Frame]:
        """The frames of one split. Data that names no splits serves whole as any of them."""
        frames = [frame for frame in self.frames if frame.split in (choose("split", name.lower(), SPLITS), None)]
        if not frames:
            known = sorted({str(frame.split) for frame in self.frames})
            raise UserError(f"{self.name} has no {name!r} frames; its splits are {', '.join(known)}.")
        return frames

    def hold_out(self, share: float) -> tuple[list[Frame], list[Frame], str]:
        """Training frames, validation frames, and a phrase that says how the latter were chosen.

        Neighbouring frames are near copies, so whole scenes are held out. Every run holds out the same ones.
        """
        frames = self.split("train")
        if validation := [frame for frame in self.frames if frame.split == "validation"]:
            return frames, validation, "the validation split"
        if not share:
            return frames, [], "data.validation is 0"
        scenes = sorted({f.scene for f in frames if f.scene}, key=lambda s: hashlib.sha256(s.encode()).digest())
        if len(scenes) > 1:
            held = set(scenes[: _portion(len(scenes), share)])
            rest, validation = ([f for f in frames if (f.scene in held) == wanted] for wanted in (False, True))
            return rest, validation, f"{len(held)} whole scenes"
        cut = len(frames) - _portion(len(frames), share)
        return frames[:cut], frames[cut:], "the last frames in order, for want of scene names"


def _portion(count: int, share: float) -> int:
    """At least one of `count`, but never all."""
    return min(max(round(count * share), 1), count - 1)
