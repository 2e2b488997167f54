"""The weights that a run starts from: a trained model's, a pretrained encoder's, and those of earlier stages."""

import logging
from collections.abc import Callable
from pathlib import Path

from etils import epath
from ml_collections import ConfigDict

from depth_jax.config import changed, load_config
from depth_jax.errors import UserError
from depth_jax.model_file import SHIPPED, TrainedModel
from depth_jax.models import variable_shapes
from depth_jax.pretrained import encoder_name, find_pretrained, fit_pretrained, read_pretrained
from depth_jax.training.run import Run
from depth_jax.weights import Tensors, check_tensors, flatten, is_backbone

logger = logging.getLogger(__name__)

SHIPPED_GUIDES: Path = SHIPPED / "guides" / "guidenet.safetensors"


def given_weights(run: Run) -> Tensors:
    """All that exist before training begins. Whatever is wrong with them is found here."""
    config = run.task.config
    expected = flatten(variable_shapes(config))
    if run.init:
        check_tensors(tensors := flatten(run.init.variables), expected, config.init)
        return tensors
    tensors = Tensors()
    if (encoder := encoder_name(config.model)) and config.model.pretrained != "none":
        path = find_pretrained(encoder, config.model.pretrained)
        tensors = fit_pretrained(read_pretrained(encoder, path), expected)
        check_tensors(tensors, {name: x for name, x in expected.items() if is_backbone(name)}, path)
    for part, source in _sources(run).items():
        if source:
            tensors |= _as_part(config, part, SHIPPED_GUIDES if source == "guidenet" else source)
    return tensors


def staged_weights(run: Run, folder: epath.Path, train: Callable[[ConfigDict, epath.Path], object]) -> Tensors:
    """Those of the stages that were not given, each trained, resumed or found finished in a folder of its own."""
    config, tensors = run.task.config, Tensors()
    for part, source in _sources(run).items():
        if not source:
            logger.info("Stage %s:", part)
            train(_STAGES[part](config), folder / part)
            tensors |= _as_part(config, part, folder / part)
    return tensors


def _sources(run: Run) -> dict[str, str]:
    stages = run.task.config.stages
    sources = {"guide_net": stages.guides, "geometry": stages.geometry}
    return {part: source for part, source in sources.items() if getattr(run.task.model, part, None) and not run.init}


def _guides_stage(config: ConfigDict) -> ConfigDict:
    shared = ("data.path", "data.depth_scale", "data.split_file", "data.guides", "data.validation", "seed")
    stage = load_config(
        "labeled:guides", {key: config[key] for key in (*shared, "train.batch_size", "train.log_every")}
    )
    stage.model.guides.update(config.model.guides)
    pretrained = "none" if config.model.pretrained == "none" else "hub"
    sizes = {"data.size": config.model.guides.size, "train.steps": config.stages.guides_steps}
    return changed(stage, sizes | {"model.pretrained": pretrained})


def _geometry_stage(config: ConfigDict) -> ConfigDict:
    steps, rate = config.stages.geometry_steps or config.train.steps, config.stages.geometry_rate
    return changed(
        config, {"model.name": "bgunet", "optimizer.learning_rate": rate, "train.steps": steps, "train.freeze": ()}
    )


_STAGES = {"guide_net": _guides_stage, "geometry": _geometry_stage}


def _as_part(config: ConfigDict, part: str, source: str | Path | epath.Path) -> Tensors:
    trained = TrainedModel.load(source)
    name, keys = {
        "guide_net": ("guidenet", ["guides.encoder"]),
        "geometry": ("bgunet", ["max_depth", *(f"grid.{key}" for key in config.model.grid)]),
    }[part]
    for key, wanted in {"name": name, **{key: config.model[key] for key in keys}}.items():
        if trained.config[key] != wanted:
            raise UserError(f"{source} has model.{key}={trained.config[key]!r}, but this stage needs {wanted!r}.")
    return {name.replace("/", f"/{part}/", 1): x for name, x in flatten(trained.variables).items()}
