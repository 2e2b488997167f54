"""The rule that ties a model's depth to a focal length.

A room twice as far away looks the same through a lens twice as long. So a network predicts depth as if the
focal length of its input were f0, the one it was trained at, and metres are that depth times f / f0.
"""

import dataclasses
import math

from depth_jax.camera.intrinsics import Camera, Size
from depth_jax.errors import UserError

NEAREST = 1e-3  # Metres. Predictions are floored here: a ReLU head can give 0, which everywhere else is a hole.
SKY = 200.0  # Metres, where the sky is put: beyond any sensor, but within a 16-bit map at 256 units a metre.
STRIDE = 32  # What the sides of a network's input are multiples of.
ASPECT_STEP = 4 / 3  # From a 4:3 frame, steps of -2, -1 and 1 reach 3:4, a square and 16:9.
MOST_STEPS = 4
MOST_INPUT_PIXELS = 2048 * 2048


@dataclasses.dataclass(frozen=True)
class Framing:
    """How a model saw its training frames, and so how a photo is shown to it."""

    size: Size  # The network's input.
    fx: float  # In pixels of that input.
    fy: float
    relative_focal: float  # The training camera's focal length over the long side of its whole frame.
    calibrated: bool  # False if the training data named no camera, so that no other can be compared with it.
    # A correction for each input shape, narrowest first. BatchNorm keeps one set of statistics for all of them.
    gains: tuple[float, ...] = (1.0,) * (2 * MOST_STEPS + 1)
    # A network learns the errors of its training frames. Those of other photos are so many times that, and this more.
    error_gain: float = 1.0
    error_floor: float = 0.0

    def __post_init__(self) -> None:
        height, width = self.size
        if not (type(height) is type(width) is int and min(self.size) > 0 and height * width <= MOST_INPUT_PIXELS):
            raise UserError(f"The input size is {self.size}; expected whole sides, and no more pixels than 2048x2048.")
        factors = self.fx, self.fy, self.relative_focal, *self.gains
        if len(self.gains) != 2 * MOST_STEPS + 1 or not all(1e-6 < x < 1e6 for x in factors):
            raise UserError(f"The focal lengths and gains are {factors}; expected twelve finite numbers above 0.")
        if not (0 <= self.error_gain < 1e6 and 0 <= self.error_floor < 1e6):
            raise UserError(f"The error's gain and floor are {self.error_gain, self.error_floor}; expected 0 or more.")

    @classmethod
    def of(cls, camera: Camera, frame: Size, size: Size, view: tuple[float, float]) -> "Framing":
        """The framing in which the central `view`, as shares of the frame's sides, fills `size`."""
        fx, fy = camera.fx * size[1] / (view[1] * frame[1]), camera.fy * size[0] / (view[0] * frame[0])
        return cls(size, fx, fy, camera.focal / max(frame), not camera.assumed)

    @property
    def focal(self) -> float:
        return math.sqrt(self.fx * self.fy)

    def shape(self, steps: int) -> Size:
        """An input of about the training area, `steps` aspect steps wider, with sides that 32 divides."""
        if not steps:
            return self.size
        stretch = ASPECT_STEP ** (steps / 2)
        height, width = (max(round(side / STRIDE), 1) for side in (self.size[0] / stretch, self.size[1] * stretch))
        return STRIDE * height, STRIDE * width

    def gain(self, shape: Size) -> float:
        steps = min(range(-MOST_STEPS, MOST_STEPS + 1), key=lambda steps: (self.shape(steps) != shape, abs(steps)))
        return self.gains[steps + MOST_STEPS]

    def assumed_camera(self, size: Size) -> Camera:
        """The training camera's view along the long side."""
        return Camera.centred(self.relative_focal * max(size), size, assumed=True)

    def steps_for(self, size: Size, camera: Camera) -> int:
        """Of the input in which a photo's pixels come nearest to the proportions that they had in training."""
        at_size = camera.resized(size, self.size)
        steps = round(math.log((self.fx / self.fy) / (at_size.fx / at_size.fy), ASPECT_STEP))
        return min(max(steps, -MOST_STEPS), MOST_STEPS)
