"""Steadies a video's depth by averaging each point with its own past."""

import math

import numpy as np

from depth_jax.io.images import Depth, Pixels, resize_prediction
from depth_jax.io.opencv import cv2

PIXELS = 240 * 320  # Motion is followed at about this resolution.
MEMORY = 0.8  # The weight of the past, where it can be trusted.
LEVELS, LOG_DEPTH = 12.0, 0.15  # Changes in brightness and in depth beyond which it is not.


class Smoother:
    """Call it on each frame in turn.

    Optical flow carries the past to where things are now. Where the picture or the depth has changed even so, as
    behind a moving object or at a cut, the past is dropped, so nothing leaves a ghost.
    """

    def __init__(self) -> None:
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._past: tuple[np.ndarray, Depth] | None = None

    def __call__(self, photo: Pixels, depth: Depth) -> Depth:
        scale = math.sqrt(PIXELS / depth.size)
        height, width = (max(round(side * scale), 32) for side in depth.shape)
        grey = cv2.resize(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), (width, height), interpolation=cv2.INTER_AREA)
        log_depth = np.log(resize_prediction(depth, (height, width)))
        shift = np.zeros_like(log_depth)
        if self._past:
            flow = self._flow.calc(grey, self._past[0], None)  # type: ignore[call-overload]
            origins = np.meshgrid(np.arange(width), np.arange(height)) + np.moveaxis(flow, -1, 0)
            columns, rows = origins.astype(np.float32)
            old_grey, old_depth = (
                cv2.remap(x, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for x in self._past
            )
            change, gap = cv2.blur(cv2.absdiff(grey, old_grey).astype(np.float32), (5, 5)), old_depth - log_depth
            shift = MEMORY * np.exp(-np.square(change / LEVELS) - np.square(gap / LOG_DEPTH)) * gap
        self._past = grey, log_depth + shift
        return depth * resize_prediction(np.exp(shift), depth.shape)
