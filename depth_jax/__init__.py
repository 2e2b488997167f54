"""Fast metric depth from one photo.

Names load on first use, so that `depth-jax --help` and prediction do not pay for the training stack.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

# Orbax's dependencies would otherwise probe for a cloud metadata server, and other libraries report their use.
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")

if TYPE_CHECKING:
    from depth_jax.camera import Camera, unproject
    from depth_jax.config import load_config
    from depth_jax.errors import UserError
    from depth_jax.evaluation import evaluate
    from depth_jax.inference.exporting import export
    from depth_jax.inference.predictor import Predictor
    from depth_jax.models import build_model
    from depth_jax.training.loop import train

__all__ = ["Camera", "Predictor", "UserError", "build_model", "evaluate", "export", "load_config", "train", "unproject"]

_MODULES = {
    "Camera": "camera",
    "Predictor": "inference.predictor",
    "UserError": "errors",
    "build_model": "models",
    "evaluate": "evaluation",
    "export": "inference.exporting",
    "load_config": "config",
    "train": "training.loop",
    "unproject": "camera",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'depth_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"depth_jax.{_MODULES[name]}"), name)
