"""A pinhole camera, and the points that it sees."""

import dataclasses
import math
from typing import Any

from depth_jax.errors import UserError

Size = tuple[int, int]  # Height, width.

TYPICAL_FOCAL = 0.8  # In long sides of the frame: a 64 degree view.


@dataclasses.dataclass(frozen=True)
class Camera:
    """Pinhole intrinsics in pixels, with (0, 0) at the centre of the top left pixel.

    `size` is the height and width of the photos that it was calibrated on, so that it can be fitted to resized ones.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    assumed: bool = False
    # Records and work directories are named by a camera's repr.
    size: Size | None = dataclasses.field(default=None, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not (0 < self.fx < math.inf and 0 < self.fy < math.inf and math.isfinite(self.cx + self.cy)):
            raise UserError(f"The camera has fx={self.fx}, fy={self.fy}, cx={self.cx}, cy={self.cy}; "
                            "expected finite numbers of pixels, with fx and fy above 0.")  # fmt: skip
        if self.size is not None:
            if len(self.size) != 2 or not min(self.size) > 0:
                raise UserError(f"The camera's size is {self.size}; expected a height and a width above 0.")
            object.__setattr__(self, "size", tuple(map(int, self.size)))

    @classmethod
    def centred(cls, focal: float, size: Size, *, assumed: bool = False) -> "Camera":
        return cls(focal, focal, (size[1] - 1) / 2, (size[0] - 1) / 2, assumed, size=size)

    @property
    def focal(self) -> float:
        return math.sqrt(self.fx * self.fy)

    def resized(self, old: Size, new: Size) -> "Camera":
        y, x = new[0] / old[0], new[1] / old[1]
        cx, cy = (self.cx + 0.5) * x - 0.5, (self.cy + 0.5) * y - 0.5
        return Camera(self.fx * x, self.fy * y, cx, cy, self.assumed, size=new)

    def cropped(self, top: int, left: int, size: Size | None = None) -> "Camera":
        """`size` is the crop's."""
        return dataclasses.replace(self, cx=self.cx - left, cy=self.cy - top, size=size)

    def turned(self, size: Size) -> "Camera":
        """That of its photo of `size`, after a quarter turn clockwise."""
        return Camera(self.fy, self.fx, size[0] - 1 - self.cy, self.cx, self.assumed, size=size[::-1])


def unproject(depth: Any, camera: Camera) -> Any:
    """From (..., height, width) metres, in NumPy or JAX, to (..., height, width, 3): x right, y down, z ahead."""
    xp = depth.__array_namespace__()
    rows, columns = (xp.arange(side, dtype=depth.dtype) for side in depth.shape[-2:])
    x, y = (columns - camera.cx) / camera.fx, (rows[:, None] - camera.cy) / camera.fy
    return xp.stack([x * depth, y * depth, depth], axis=-1)
