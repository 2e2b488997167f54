"""One photo's depth, and the points that it gives."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from depth_jax.camera import Camera, unproject
from depth_jax.camera.poses import to_world
from depth_jax.errors import UserError
from depth_jax.io.images import Depth
from depth_jax.io.opencv import cv2

STEEPEST = math.tan(math.radians(83))  # A surface seen more obliquely is a depth edge, unless it is flat.


@dataclasses.dataclass(frozen=True)
class Prediction:
    depth: Depth  # float32 metres along the camera's axis, at the photo's upright size.
    camera: Camera
    maps: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # The model's others, at that size.

    def map(self, name: str) -> np.ndarray:
        return self.depth if name == "depth" else self.maps[name]

    @property
    def error(self) -> Depth | None:
        """The expected |ln(depth / truth)|, if the model gives it."""
        return self.maps.get("error")

    @property
    def sky(self) -> Bool[np.ndarray, "h w"]:
        """False throughout, for a model that does not know the sky."""
        return self.maps["sky"] > 0.5 if "sky" in self.maps else np.zeros(self.depth.shape, bool)

    def points(self, axes: str = "optical", pose: Any = None) -> Float[np.ndarray, "h w 3"]:
        """Each pixel's, in "optical", "viewer" or "robot" axes. `pose` takes a point in those axes to the world's."""
        matrix = to_world(axes, pose)
        points = unproject(self.depth, self.camera) @ matrix[:3, :3].T.astype(np.float32)
        return points if pose is None else points + matrix[:3, 3]  # In float64, as a map's coordinates need.

    def trusted(self, max_error: float | None = None) -> Bool[np.ndarray, "h w"]:
        """The pixels that are not sky, do not hang across a depth edge, and have no `error` above `max_error`."""
        slopes = _slopes(np.log(self.depth))
        # Across a plane, the change in log depth per radian of view is the tangent of the angle it is seen at.
        steepness = np.hypot(slopes[0] * self.camera.fx, slopes[1] * self.camera.fy)
        kept = ((steepness < STEEPEST) | _is_flat(self.depth)) & ~self.sky
        if max_error is None:
            return kept
        if self.error is None:
            raise UserError("This model gives no error map, so it has no max_error.")
        return kept & (self.error <= max_error)

    def every(self, stride: int) -> "Prediction":
        """Of every so many rows and columns."""
        fx, fy, cx, cy = (x / stride for x in dataclasses.astuple(self.camera)[:4])
        maps = {name: x[::stride, ::stride] for name, x in self.maps.items()}
        return Prediction(self.depth[::stride, ::stride], Camera(fx, fy, cx, cy, self.camera.assumed), maps)


def _slopes(values: np.ndarray) -> list[np.ndarray]:
    """Per pixel, across and down."""
    return [cv2.Sobel(values, -1, *axis, scale=1 / 8, borderType=cv2.BORDER_REPLICATE) for axis in ((1, 0), (0, 1))]


def _is_flat(depth: Depth) -> np.ndarray:
    """Whether a pixel lies in a plane that is wider than an edge's blur. A plane's inverse depth has one slope."""
    slope, side = np.dstack(_slopes(1 / depth)), max(max(depth.shape) // 16, 8)
    energy, flat = np.square(slope).sum(-1), np.zeros(depth.shape, bool)
    for anchor in ((0, 0), (0, side - 1), (side - 1, 0), (side - 1, side - 1)):  # It may end on any side of the pixel.
        mean, square = (cv2.blur(x, (side, side), anchor=anchor) for x in (slope, energy))
        size = np.square(mean).sum(-1)
        flat |= (square < 1.15 * size) & (np.square(slope - mean).sum(-1) < 0.3 * size)
    return flat
