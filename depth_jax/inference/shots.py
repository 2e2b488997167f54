"""A photo that the network has seen, on its way to a prediction. Its maps are still at the network's size."""

import dataclasses
from typing import Any

import numpy as np

from depth_jax.camera import View
from depth_jax.errors import UserError
from depth_jax.inference import known, refining
from depth_jax.inference.prediction import Prediction
from depth_jax.io.images import Depth, Pixels, resize_prediction


@dataclasses.dataclass(frozen=True)
class Shot:
    photo: Pixels  # Upright.
    seen: Pixels  # At the network's size.
    view: View
    turns: int  # The quarter turns clockwise that made it upright.
    maps: dict[str, Depth]

    def corrected(self, depths: Any) -> "Shot":
        """By known depths, if there are any. They lie as the photo did."""
        if depths is None:
            return self
        known.check_shape(depths := np.asarray(depths), self.view.size[:: (-1) ** self.turns])  # type: ignore[arg-type]
        return dataclasses.replace(self, maps=known.corrected(self.maps, np.rot90(depths, -self.turns)))

    def with_depth(self, depth: Depth) -> "Shot":
        return dataclasses.replace(self, maps=self.maps | {"depth": depth})

    def develop(self, refine: bool = False) -> Prediction:
        sharp = {"depth": refining.refine(self.maps["depth"], self.photo)} if refine else {}
        maps = self.view.enlarged(self.maps | sharp, resize_prediction)
        return Prediction(maps.pop("depth"), self.view.camera, maps)


def turns_of(degrees: float) -> int:
    if degrees % 90:
        raise UserError(f"The rotation is {degrees} degrees; expected a multiple of 90, clockwise.")
    return int(degrees // 90 % 4)
