"""Named ways of scoring. Scores are comparable only under the same protocol."""

import dataclasses
from collections.abc import Callable

import numpy as np

from depth_jax.camera import Camera, Size
from depth_jax.images import Depth, Pixels, resize_prediction, resize_truth

NYU_SIZE = (480, 640)


@dataclasses.dataclass(frozen=True)
class Protocol:
    """Scores each image over its valid pixels, then takes the mean over images. Nothing is rescaled or mirrored."""

    name: str
    frames: int | None = None  # The number of frames that it is defined on.
    frame_size: Size | None = None
    filled: bool = False  # Whether it needs truth with the holes filled in.
    crop: tuple[int, int, int, int] | None = None  # Top, bottom, left, right; the ends are excluded.
    cap: tuple[float, float] | None = None  # Truth outside is left out, and predictions are clamped into it.

    def predict(self, predict: Callable[[Pixels, Camera], Depth], image: Pixels, camera: Camera, size: Size) -> Depth:
        """Shows a frame to a model whose input is `size`."""
        return predict(image, camera)

    def align(self, prediction: Depth, truth: Depth) -> tuple[Depth, Depth, np.ndarray]:
        """The prediction and the truth as they are scored, and the mask of the pixels that count."""
        prediction, valid = resize_prediction(prediction, truth.shape), truth > 0
        if self.cap:
            prediction = prediction.clip(*self.cap)
            valid &= (truth > self.cap[0]) & (truth < self.cap[1])
        if self.crop:
            top, bottom, left, right = self.crop
            prediction, truth, valid = (x[top:bottom, left:right] for x in (prediction, truth, valid))
        return prediction, truth, valid


class FastDepth(Protocol):
    """FastDepth's evaluation (Wofk et al., 2019): the middle of the frame, sampled at 224x224."""

    SIZE = (224, 224)
    TOP, BOTTOM, LEFT, RIGHT = 21, 459, 27, 611  # What that sample spans.

    @classmethod
    def reduce(cls, frame: np.ndarray) -> np.ndarray:
        """Their two nearest-neighbour resizes and the crop between, as one gather."""
        index = np.arange(NYU_SIZE[0] * NYU_SIZE[1], dtype=np.int32).reshape(NYU_SIZE)
        index = resize_truth(resize_truth(index, (250, 333))[11:239, 14:318], cls.SIZE)
        return frame.reshape(-1, *frame.shape[2:])[index]

    def predict(self, predict: Callable[[Pixels, Camera], Depth], image: Pixels, camera: Camera, size: Size) -> Depth:
        view, camera = image[self.TOP : self.BOTTOM, self.LEFT : self.RIGHT], camera.cropped(self.TOP, self.LEFT)
        if size == self.SIZE:
            return predict(self.reduce(image), camera.resized(view.shape[:2], size))
        return resize_prediction(predict(view, camera), self.SIZE)

    def align(self, prediction: Depth, truth: Depth) -> tuple[Depth, Depth, np.ndarray]:
        if prediction.shape != self.SIZE:  # Any other size is of the whole frame.
            prediction = self.reduce(resize_prediction(prediction, NYU_SIZE))
        return super().align(prediction, self.reduce(truth))


WHOLE_FRAME = Protocol("whole-frame")

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        WHOLE_FRAME,
        FastDepth("nyu-fastdepth", 654, NYU_SIZE, filled=True),
        Protocol("nyu-eigen-filled", 654, NYU_SIZE, filled=True, crop=(45, 471, 41, 601), cap=(1e-3, 10.0)),
    )
}
