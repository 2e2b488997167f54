"""A camera's frames in turn: steadied by their own past, and kept to the scale of the depths that were known."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from depth_jax.camera import Size
from depth_jax.errors import UserError
from depth_jax.inference.correction import FITTED
from depth_jax.inference.known import OnlyHoles
from depth_jax.inference.prediction import Prediction
from depth_jax.inference.shots import Shot
from depth_jax.io.images import Depth, PhotoLike, resize_prediction
from depth_jax.io.opencv import cv2

logger = logging.getLogger(__name__)

MEMORY = 0.8  # The weight of the past, where it can be trusted.
LEVELS, LOG_DEPTH = 12.0, 0.15  # Changes in brightness and in depth beyond which it is not.
CUT = 0.45  # A frame of which less than this share can be found in the last one starts afresh.


class Past(NamedTuple):
    """The last frame, at half the network's size."""

    grey: np.ndarray
    log_depth: Depth
    log_scale: float  # From the network's depth to the known one.


class Stream:
    """Call it on each frame in turn. `Predictor.stream` makes one.

    Optical flow carries the past to where things are now. Where the picture or the depth has changed even so, as behind
    a moving object, the past is dropped, so nothing leaves a ghost.
    """

    def __init__(self, shoot: Callable[[PhotoLike], Shot], *, smooth: bool = True, refine: bool = False) -> None:
        self._shoot, self._memory, self._refine = shoot, MEMORY * smooth, refine
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._past: Past | None = None
        self.corrected = 0  # The frames that have had known depths.

    def __call__(self, frame: PhotoLike, known: Any = None) -> Prediction:
        return self.follow(self._shoot(frame), known)

    def reset(self) -> None:
        """Forgets the past, as a cut does."""
        self._past = None

    def warm_up(self, size: Size) -> None:
        """Compiles all that frames of `size` can need."""
        with contextlib.suppress(UserError):  # The camera may be for another size. If not, a frame will say.
            shot = self._shoot(np.zeros((*size, 3), np.uint8))
            for side in (1, int(FITTED**0.5) + 1):
                shot.corrected(np.full((side, side), np.median(shot.maps["depth"]))).develop(self._refine)

    def follow(self, shot: Shot, known: Any = None) -> Prediction:
        """Takes the next frame, which the network has already seen."""
        depth = shot.maps["depth"]
        half = max(len(depth) // 2, 32), max(depth.shape[1] // 2, 32)
        grey = cv2.resize(cv2.cvtColor(shot.seen, cv2.COLOR_RGB2GRAY), half[::-1], interpolation=cv2.INTER_AREA)
        log_depth = np.log(resize_prediction(depth, half))
        log_scale, shift = self._recall(grey, log_depth)
        shot = shot.with_depth(depth * resize_prediction(np.exp(log_scale + shift), depth.shape))
        try:
            shot = shot.corrected(known)
        except OnlyHoles as error:  # A sensor that drops out for a moment must not stop the stream.
            if not self._past:
                logger.warning("%s This frame goes without.", error)
            known = None
        final = np.log(resize_prediction(shot.maps["depth"], half))
        if known is not None:
            log_scale, self.corrected = float((final - log_depth).mean()), self.corrected + 1
        self._past = Past(grey, final, log_scale)
        return shot.develop(self._refine)

    def _recall(self, grey: np.ndarray, log_depth: Depth) -> tuple[float, Depth]:
        """The log of the scale that is carried, and how far each pixel moves towards its past after that."""
        past, nothing = self._past, (0.0, np.zeros_like(log_depth))
        if not past or past.grey.shape != grey.shape:
            return nothing
        origins = self._flow.calc(grey, past.grey, None)  # type: ignore[call-overload]
        origins[..., 0] += np.arange(grey.shape[1], dtype=np.float32)
        origins[..., 1] += np.arange(len(grey), dtype=np.float32)[:, None]
        old_grey, old_depth = (
            cv2.remap(x, origins, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
            for x in past[:2]
        )
        exposure = np.float32((grey.mean() + 1) / (old_grey.mean() + 1))
        likeness = np.exp(-np.square(cv2.blur(np.abs(grey - old_grey * exposure), (3, 3)) / LEVELS))
        if likeness.mean() < CUT:
            return nothing
        gap = old_depth - log_depth - past.log_scale
        return past.log_scale, self._memory * likeness * np.exp(-np.square(gap / LOG_DEPTH)) * gap
