"""Starting from a trained model, on frames from another camera and of another depth range."""

import dataclasses
import statistics

import numpy as np
from ml_collections import ConfigDict

from depth_jax.camera import Framing
from depth_jax.config import changed
from depth_jax.data import Dataset, Frame
from depth_jax.data.frames import spread
from depth_jax.errors import UserError
from depth_jax.evaluation import from_model, score_each
from depth_jax.inference.predictor import Predictor
from depth_jax.model_file import TrainedModel
from depth_jax.protocols import WHOLE_FRAME


def adopt_network(config: ConfigDict, init: TrainedModel) -> ConfigDict:
    if init.config.name == "guidenet" and config.model.name not in ("guidenet", "init"):
        raise UserError(f"{config.init} makes guides, not depth, so a {config.model.name} cannot start from it.")
    config = changed(config, {"data.size": init.framing.size})
    if config.model.name == "init":
        config.model.update(init.config)
    return config


def adopt_framing(
    config: ConfigDict, init: TrainedModel, frames: list[Frame]
) -> tuple[ConfigDict, Framing, list[Frame]]:
    """The model keeps its focal length f0, and trains in the input shape that it would show these frames in."""
    framing = init.framing
    if not framing.calibrated or frames[0].camera.assumed:  # As in prediction, there is then no lens to correct for.
        frames = [dataclasses.replace(frame, camera=framing.assumed_camera(frame.size)) for frame in frames]
    camera, size = statistics.mode((frame.camera, frame.size) for frame in frames)
    if tuple(config.data.aspects) == (0,):
        config = changed(config, {"data.aspects": (framing.steps_for(size, camera),)})
    return config, dataclasses.replace(framing, relative_focal=camera.focal / max(size)), frames


def rescaled(framing: Framing, init: TrainedModel, dataset: Dataset, frames: list[Frame]) -> Framing:
    """Takes the model's overall error of scale into its gains, so that learning need not spend its steps on that."""
    sample = [frame.decode(dataset.max_depth) for frame in spread(frames, 16)]
    rows = score_each(from_model(Predictor(init, specialize=False)), sample, WHOLE_FRAME)
    bias = statistics.median([row["bias"] for row in rows if row["pixels"]] or [0.0])
    # In steps of a tenth, so that a run resumed on other hardware finds the same value.
    return dataclasses.replace(framing, gains=tuple(float(gain * np.exp(-round(bias, 1))) for gain in framing.gains))
