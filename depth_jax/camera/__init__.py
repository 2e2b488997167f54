"""Cameras, their checks, and the rule that ties a model's depth to a focal length."""

from depth_jax.camera.checks import CameraLike, Focal, fit_camera, focal_camera
from depth_jax.camera.framing import ASPECT_STEP, MOST_INPUT_PIXELS, MOST_STEPS, NEAREST, SKY, STRIDE, Framing
from depth_jax.camera.intrinsics import TYPICAL_FOCAL, Camera, Size, unproject
from depth_jax.camera.view import View

__all__ = [
    "ASPECT_STEP",
    "MOST_INPUT_PIXELS",
    "MOST_STEPS",
    "NEAREST",
    "SKY",
    "STRIDE",
    "TYPICAL_FOCAL",
    "Camera",
    "CameraLike",
    "Focal",
    "Framing",
    "Size",
    "View",
    "fit_camera",
    "focal_camera",
    "unproject",
]
