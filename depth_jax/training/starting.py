"""What a run starts from: a trained model's weights, a pretrained encoder's, and those of earlier stages."""

import logging
from collections.abc import Callable, Sequence

from etils import epath
from ml_collections import ConfigDict

from depth_jax.data.frames import check_scale
from depth_jax.errors import UserError
from depth_jax.io.files import PathLike
from depth_jax.models import family_of, variable_shapes
from depth_jax.models.files import TrainedModel, pretrained_encoder
from depth_jax.models.pretrained import find_pretrained, fit_pretrained, read_pretrained
from depth_jax.models.registry import Stage
from depth_jax.models.tensors import Tensors, check_tensors, flatten, is_backbone, nested
from depth_jax.training.run import Run

logger = logging.getLogger(__name__)

ADDED = "error", "sky", "camera"  # Layers that a trained model may gain, by `model.maps` and `model.camera`.


def given_weights(run: Run) -> Tensors:
    """All that exist before training begins. Whatever is wrong with them is found here."""
    config = run.task.config
    expected, tensors = flatten(variable_shapes(config)), Tensors()
    if run.init and not run.has_new_encoder:
        return _kept(flatten(run.init.variables), expected, config.init, ADDED)
    if (encoder := pretrained_encoder(config.model)) and config.model.pretrained != "none":
        path = find_pretrained(encoder, config.model.pretrained)
        tensors = fit_pretrained(read_pretrained(encoder, path), expected)
        check_tensors(tensors, {name: x for name, x in expected.items() if is_backbone(name)}, path)
    if run.init:
        return tensors | _kept(flatten(run.init.variables), expected, config.init, ADDED, ("encoder", "reduce"))
    for part, stage in family_of(config).stages(config).items():
        if stage.source:
            tensors |= nested(_read_stage(config, stage, stage.source), part)
    return tensors


def staged_weights(run: Run, folder: epath.Path, train: Callable[[ConfigDict, epath.Path], object]) -> Tensors:
    """Those of the stages that were not given, each trained, resumed or found finished in a folder of its own."""
    config, tensors = run.task.config, Tensors()
    for part, stage in family_of(config).stages(config).items():
        if not (stage.source or run.init):
            logger.info("Stage %s:", part)
            train(stage.recipe(config), folder / part)
            tensors |= nested(_read_stage(config, stage, folder / part), part)
    return tensors


def measure_gain(run: Run) -> float | None:
    """What calibrates a starting model, so that learning need not spend its steps on the scale."""
    if not (run.init and run.is_fine_tuning):
        return None
    gain = run.calibrated(run.model(run.init.variables)).framing.gains[0] / run.task.framing.gains[0]
    check_scale(gain, f"{run.task.config.init} predicts")
    return gain


def _kept(tensors: Tensors, expected: Tensors, origin: str, added: Sequence[str], new: Sequence[str] = ()) -> Tensors:
    """A trained model's. It may lack the layers named in `added`, and those in `new` start afresh."""
    tensors = {name: x for name, x in tensors.items() if not {*new} & {*name.split("/")}}
    absent = {name for name in expected.keys() - tensors.keys() if {*added, *new} & {*name.split("/")}}
    check_tensors(tensors, {name: x for name, x in expected.items() if name not in absent}, origin)
    return tensors


def _read_stage(config: ConfigDict, stage: Stage, source: PathLike) -> Tensors:
    trained, wanted = TrainedModel.load(source), stage.recipe(config).model
    for key in ("name", *stage.shared):
        if trained.config[key] != wanted[key]:
            raise UserError(f"{source} has model.{key}={trained.config[key]!r}, but this stage needs {wanted[key]!r}.")
    return flatten(trained.variables)
