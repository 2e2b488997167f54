"""What every reader yields."""

import dataclasses
import functools
import hashlib
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from depth_jax.camera import Camera, Size
from depth_jax.errors import UserError, choose, some, span
from depth_jax.io.images import Depth, Pixels
from depth_jax.io.maps import GUIDES, Maps, find_maps, read_maps

T = TypeVar("T")

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
CLOSEST, FARTHEST = 0.05, 500.0  # Metres. Frames that end outside this range are in another unit.
WRONG_UNIT = 30.0
NO_TRUTH = "no"


class Source(NamedTuple):
    """What a reader is asked for."""

    path: Path
    depth_scale: float | None = None  # Units per metre, in place of the layout's own.
    split_file: Path | None = None
    truth: str | None = None  # The kind of depth wanted, where the files hold more than one.


class Example(NamedTuple):
    name: str
    image: Pixels
    depth: Depth  # float32 metres, 0 in holes. It covers the photo's view, perhaps at another resolution.
    camera: Camera
    maps: Maps | None = None
    known: Depth | None = None  # Readings that the model is given.

    @property
    def guides(self) -> Maps | None:
        """Those of its maps that a model may be shown."""
        return {name: x for name, x in (self.maps or {}).items() if name in GUIDES} or None


@dataclasses.dataclass(frozen=True, slots=True)
class Frame:
    """An example that has not been decoded."""

    name: str
    size: Size
    depth_size: Size
    camera: Camera
    load: Callable[[], tuple[Pixels, Depth]]
    stamp: str  # Changes whenever `load` or `load_maps` would give something else.
    split: str | None = None
    scene: str | None = None
    load_maps: Callable[[], Maps] = dict

    @property
    def key(self) -> str:
        """Stands for its name in a model file, without giving that away."""
        return digest(self.name.encode())[:10]

    def with_maps(self, folder: Path, kinds: tuple[str, ...], read: Callable[..., Maps] = read_maps) -> "Frame":
        paths = find_maps(folder, self.name, kinds)
        stamps = self.stamp + stamp(*paths.values(), kinds=kinds)
        return dataclasses.replace(self, stamp=stamps, load_maps=functools.partial(read, paths))

    def decode(self, max_depth: float | None = None) -> Example:
        pixels, depth = self.load()
        if (pixels.shape[:2], depth.shape) != (self.size, self.depth_size):
            raise UserError(f"{self.name} is {pixels.shape[:2]} with depth {depth.shape}; this layout has {self.size}.")
        nearest, farthest = depth.min(where=depth > 0, initial=np.inf), depth.max()
        if farthest and (nearest > FARTHEST or farthest < CLOSEST / 2):
            raise UserError(
                f"The depth of {self.name} runs from {nearest:.3g} to {farthest:.3g} m, so it is in another unit. "
                "Save every frame's in one unit, which --depth-scale gives per metre."
            )
        depth = np.where(depth <= max_depth, depth, np.float32(0)) if max_depth else depth
        return Example(self.name, pixels, depth, self.camera, self.load_maps())


@dataclasses.dataclass(frozen=True)
class Dataset:
    name: str
    layout: str
    frames: Sequence[Frame]
    max_depth: float | None = None  # Metres; anything farther is a hole.
    truth: str = "raw"  # Or "filled" or `NO_TRUTH`; for KITTI, "annotated", "lidar" or "lidar-forward".
    left_out: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # Frames' names, by the reason.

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

    @property
    def cameras(self) -> str:
        """Which focal lengths its frames have, in words."""
        if any(frame.camera.assumed for frame in self.frames):
            return f"{self.name} states no camera, so every frame is taken to have the model's own view."
        return f"{self.name} states a focal length of {span([frame.camera.focal for frame in self.frames])} pixels."

    def check_unit(self) -> None:
        """Stops if a sample of the frames lies where no depth in metres would."""
        readings = [depth[depth > 0] for frame in spread(self.frames, 12) if (depth := frame.load()[1]).any()]
        if not readings:
            raise UserError(f"The depth in {self.name} has no valid reading in a sample of its frames.")
        middle, end = statistics.median(float(np.median(x)) for x in readings), max(float(x.max()) for x in readings)
        if middle > (self.max_depth or FARTHEST) or end <= max(CLOSEST, (self.max_depth or 0) / 10):
            limit = f", against a max_depth of {self.max_depth:g} m" if self.max_depth else ""
            raise UserError(
                f"The depth in {self.name} is typically {middle:.3g} m and reaches {end:.3g} m{limit}. "
                "Check --depth-scale, which is units per metre."
            )


def check_scale(ratio: float, predictions: str) -> None:
    """`ratio` is the truth's over the predictions'. No unfamiliar scene explains one as large as a wrong unit's."""
    if ratio > WRONG_UNIT or ratio < 1 / WRONG_UNIT:
        raise UserError(
            f"The truth is about {ratio:.3g} times as far as {predictions}, so one of them is not in metres. "
            "--depth-scale gives the truth's units per metre, such as 100 for centimetres."
        )


def stamp(*paths: Path, **settings: object) -> str:
    """Changes when one of the files or settings does."""
    try:
        facts = [(str(path.absolute()), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} does not exist.") from None
    return digest(repr([facts, settings]).encode())


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most `most` of `items`, evenly spaced."""
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _portion(count: int, share: float) -> int:
    """At least one of `count`, but never all."""
    return min(max(round(count * share), 1), count - 1)
