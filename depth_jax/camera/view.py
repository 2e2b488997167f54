"""From a photo to metres. `Predictor`, its pure function, a teacher and every export take this one way."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from depth_jax.camera.framing import NEAREST, SKY, Framing
from depth_jax.camera.intrinsics import Camera, Size

Resize = Callable[[Any, Size], Any]  # Bilinear, with half-pixel centres, of a batch of NumPy, JAX or PyTorch arrays.
Network = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclasses.dataclass(frozen=True)
class View:
    """How a model is shown the photos of one size and camera."""

    size: Size  # The photos'.
    camera: Camera
    shape: Size  # The network's input.
    focal: tuple[float, float]  # fx and fy, in pixels of that input.
    scale: float  # From the network's output to metres: f / f0, times the shape's gain.
    error_gain: float = 1.0
    error_floor: float = 0.0

    @classmethod
    def of(cls, framing: Framing, size: Size, camera: Camera) -> "View":
        shape = framing.shape(framing.steps_for(size, camera))
        seen = (camera if framing.calibrated or camera.assumed else framing.assumed_camera(size)).resized(size, shape)
        scale = seen.focal / framing.focal * framing.gain(shape)
        return cls(size, camera, shape, (seen.fx, seen.fy), scale, framing.error_gain, framing.error_floor)

    def run(self, inputs: Any, network: Network) -> dict[str, Any]:
        """The network's maps of photos that have been shrunk to `shape`, with antialiasing. "depth" is in metres."""
        maps = network({"image": inputs, "focal": np.array([self.focal], np.float32)})
        error = {"error": maps["error"] * self.error_gain + self.error_floor} if "error" in maps else {}
        return {**maps, "depth": (maps["depth"] * self.scale).clip(min=NEAREST), **error}

    def enlarged(self, maps: Mapping[str, Any], enlarge: Resize) -> dict[str, Any]:
        """At the photos' size. Only then is the sky put far away, so that no pixel hangs in between."""
        maps = {name: enlarge(x, self.size) for name, x in maps.items()}
        if "sky" in maps:
            maps["depth"] = maps["depth"] * (1 - (sky := maps["sky"].round())) + SKY * sky
        return maps

    def in_8_bits(self, shrink: Resize) -> Resize:
        """`shrink` from levels to floats in [0, 1], rounded after each side as an image library's is."""
        return lambda x, shape: (shrink((shrink(x, (self.size[0], shape[1])) + 0.5) // 1, shape) + 0.5) // 1 / 255
