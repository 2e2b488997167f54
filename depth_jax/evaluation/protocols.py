"""Named ways of scoring, as data. Scores are comparable only under the same protocol."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from depth_jax.camera import NEAREST, Size
from depth_jax.data import Example
from depth_jax.errors import choose
from depth_jax.io.images import Depth, resize_prediction, resize_truth
from depth_jax.io.maps import resize_maps

Predict = Callable[[Example], Depth]

NYU_SIZE = (480, 640)
KB_SIZE = (352, 1216)  # The KITTI benchmark's crop.


class Box(NamedTuple):
    """Pixels, or if they are floats, shares of the sides. The ends are excluded."""

    top: float
    bottom: float
    left: float
    right: float

    def slices(self, size: Size) -> tuple[slice, slice]:
        sides = size[0], size[0], size[1], size[1]
        edges = [int(edge * side if isinstance(edge, float) else edge) for edge, side in zip(self, sides, strict=True)]
        return slice(*edges[:2]), slice(*edges[2:])

    @classmethod
    def kb(cls, size: Size) -> "Box":
        left = (size[1] - KB_SIZE[1]) // 2
        return cls(size[0] - KB_SIZE[0], size[0], left, left + KB_SIZE[1])

    def cut(self, example: Example) -> Example:
        box = self.slices(example.image.shape[:2])
        view = _mapped(example, lambda x: x[box])
        return view._replace(camera=example.camera.cropped(box[0].start, box[1].start, view.image.shape[:2]))


NYU_EIGEN, GARG = Box(45, 471, 41, 601), Box(0.40810811, 0.99189189, 0.03594771, 0.96405229)


@dataclasses.dataclass(frozen=True)
class Protocol:
    name: str
    frames: int | None = None  # The number of frames that it is defined on.
    data: str | None = None  # "nyu" or "kitti": whose frame size it needs.
    truth: str | None = None  # The kind of depth that it needs; see `Dataset.truth`.
    crop: Box | None = None
    cap: tuple[float, float] | None = None  # Truth outside is left out.
    clamp: tuple[float, float] = (NEAREST, np.inf)  # Predictions are brought inside.
    inverse: bool = False  # Whether predictions are resized as inverse depth.
    pooled: bool = False  # One mean over all images' pixels, rather than a mean of images.
    flip: bool = False
    extra: tuple[str, ...] = ()  # Its own metrics.

    @property
    def pixels(self) -> str:
        """Which of them count, in words."""
        if self.crop is None:
            return "no crop"
        return "rows {}:{} and columns {}:{}".format(*(round(edge, 3) for edge in self.crop))

    def show(self, example: Example, size: Size, predict: Predict) -> Depth:
        """Shows a frame to a model whose input is `size`."""
        return predict(example)

    def match(self, prediction: Depth, truth: Depth) -> tuple[Depth, Depth]:
        """Both on one grid of pixels. Truth is never interpolated."""
        if self.inverse:
            return 1 / resize_prediction(1 / np.maximum(prediction, NEAREST), truth.shape), truth
        return resize_prediction(prediction, truth.shape), truth

    def pair(self, prediction: Depth, truth: Depth, align: str = "none") -> tuple[Depth, Depth]:
        """The prediction and the truth as they are scored, in float64. The truth is 0 where it does not count."""
        prediction, truth = self.match(prediction.astype(np.float64), truth)
        if self.crop:
            prediction, truth = (x[self.crop.slices(truth.shape)] for x in (prediction, truth))
        if self.cap:
            truth = np.where((truth > self.cap[0]) & (truth < self.cap[1]), truth, 0)
        truth = truth.astype(np.float64)
        if (valid := truth > 0).any() and np.isfinite(prediction[valid]).all():
            prediction = choose("alignment", align, ALIGNMENTS)(prediction, truth, valid).clip(*self.clamp)
        return prediction, truth


class FastDepth(Protocol):
    """FastDepth's evaluation (Wofk et al., 2019): the middle of the frame, sampled at 224x224."""

    SIZE = (224, 224)
    VIEW = Box(21, 459, 27, 611)  # What that sample spans.

    @property
    def pixels(self) -> str:
        return "a 224x224 sample of rows {}:{} and columns {}:{}".format(*self.VIEW)

    @classmethod
    def reduce(cls, frame: np.ndarray) -> np.ndarray:
        """Their two nearest-neighbour resizes and the crop between, as one gather."""
        index = np.arange(NYU_SIZE[0] * NYU_SIZE[1], dtype=np.int32).reshape(NYU_SIZE)
        index = resize_truth(resize_truth(index, (250, 333))[11:239, 14:318], cls.SIZE)
        return frame.reshape(-1, *frame.shape[2:])[index]

    def show(self, example: Example, size: Size, predict: Predict) -> Depth:
        view = self.VIEW.cut(example)
        if size == self.SIZE:
            known = None if view.known is None else _at_size(view.known, size)
            camera = view.camera.resized(view.image.shape[:2], size)
            view = _mapped(example, self.reduce)._replace(camera=camera, known=known)
        return resize_prediction(predict(view), self.SIZE)

    def match(self, prediction: Depth, truth: Depth) -> tuple[Depth, Depth]:
        if prediction.shape != self.SIZE:  # Any other size is of the whole frame.
            prediction = self.reduce(resize_prediction(prediction, NYU_SIZE))
        return prediction, self.reduce(truth)


class DenseDepth(Protocol):
    """DenseDepth's evaluation (Alhashim and Wonka, 2018), which takes predictions at half the frame's size."""

    def match(self, prediction: Depth, truth: Depth) -> tuple[Depth, Depth]:
        return super().match(resize_prediction(prediction, (240, 320)).clip(*self.clamp), truth)


@dataclasses.dataclass(frozen=True)
class KittiCrop(Protocol):
    """The model sees the benchmark's crop. A prediction of another size is of the whole frame."""

    cut_truth: bool = False  # Otherwise the prediction is put back in its place, and `crop` is of the whole frame.

    @property
    def pixels(self) -> str:
        return f"{super().pixels}, as shares of the {'352x1216 crop' if self.cut_truth else 'frame'}"

    def show(self, example: Example, size: Size, predict: Predict) -> Depth:
        return predict(Box.kb(example.image.shape[:2]).cut(example))

    def match(self, prediction: Depth, truth: Depth) -> tuple[Depth, Depth]:
        box = Box.kb(truth.shape).slices(truth.shape)
        if prediction.shape == KB_SIZE:
            prediction, crop = np.zeros(truth.shape), prediction
            prediction[box] = crop
        prediction, truth = super().match(prediction, truth)
        return (prediction[box], truth[box]) if self.cut_truth else (prediction, truth)


def flip_averaged(predict: Predict) -> Predict:
    def both(example: Example) -> Depth:
        camera = dataclasses.replace(example.camera, cx=example.image.shape[1] - 1 - example.camera.cx)
        return (predict(example) + np.fliplr(predict(_mapped(example, np.fliplr)._replace(camera=camera)))) / 2

    return both


def _mapped(example: Example, move: Callable[[np.ndarray], np.ndarray]) -> Example:
    """Moves the pixels of all that a model is shown."""
    maps = {name: move(x) for name, x in resize_maps(example.maps or {}, example.image.shape[:2]).items()}
    known = None if example.known is None else move(_at_size(example.known, example.image.shape[:2]))
    return example._replace(image=move(example.image), maps=maps, known=known)


def _at_size(sparse: Depth, size: Size) -> Depth:
    """Each reading keeps one pixel, which resizing would not."""
    places, resized = np.nonzero(sparse), np.zeros(size, sparse.dtype)
    moved = (((x + 0.5) * new / old).astype(int) for x, new, old in zip(places, size, sparse.shape, strict=True))
    resized[tuple(moved)] = sparse[places]
    return resized


def _affine(prediction: np.ndarray, truth: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The least-squares scale and shift. A constant prediction has no scale, and becomes the truth's mean."""
    p, g = prediction[valid], truth[valid]
    scale = np.mean((p - p.mean()) * g) / p.var() if p.std() > 1e-9 * abs(p.mean()) else 0.0
    return scale * (prediction - p.mean()) + g.mean()


def _affine_inverse(prediction: np.ndarray, truth: np.ndarray, valid: np.ndarray) -> np.ndarray:
    p, g = (1 / np.maximum(x, NEAREST) for x in (prediction, truth))
    return 1 / np.maximum(_affine(p, g, valid), 1e-3)


ALIGNMENTS: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "none": lambda prediction, truth, valid: prediction,
    "median": lambda p, truth, valid: p * np.median(truth[valid]) / max(np.median(p[valid]), NEAREST),
    "affine": _affine,
    "affine-inverse": _affine_inverse,
}

WHOLE_FRAME = Protocol("whole-frame")
_TEN, _EIGHTY = (NEAREST, 10.0), (NEAREST, 80.0)

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        WHOLE_FRAME,
        Protocol("bgrid", truth="filled", extra=("mssim", "derm", "scaled_rmse", "scaled_log10")),
        FastDepth("nyu-fastdepth", 654, "nyu", "filled"),
        Protocol("nyu-eigen", 654, "nyu", "raw", NYU_EIGEN, _TEN, _TEN),
        Protocol("nyu-eigen-filled", 654, "nyu", "filled", NYU_EIGEN, _TEN, _TEN),
        DenseDepth(
            "nyu-densedepth", 654, "nyu", "filled", Box(20, 460, 24, 616), clamp=(0.1, 10), pooled=True, flip=True
        ),
        KittiCrop("kitti-eigen", 652, "kitti", "annotated", GARG, _EIGHTY, _EIGHTY),
        KittiCrop("kitti-eigen-kb", 652, "kitti", "annotated", GARG, _EIGHTY, _EIGHTY, cut_truth=True),
        Protocol("kitti-eigen-raw", 697, "kitti", "lidar-forward", GARG, _EIGHTY, _EIGHTY, inverse=True),
        Protocol("kitti-eigen-improved", 652, "kitti", "annotated", clamp=_EIGHTY, inverse=True),
        Protocol("kitti-benchmark", 1000, "kitti-benchmark", "annotated", extra=("imae", "irmse")),
    )
}

# Which frame sizes each kind of data has.
SIZES: dict[str | None, tuple[str, Callable[[Size], bool]]] = {
    None: ("any", lambda size: True),
    "nyu": (str(NYU_SIZE), lambda size: size == NYU_SIZE),
    "kitti": ("whole KITTI", lambda size: 370 <= size[0] <= 376 and 1224 <= size[1] <= 1242),
    "kitti-benchmark": (str(KB_SIZE), lambda size: size == KB_SIZE),
}
