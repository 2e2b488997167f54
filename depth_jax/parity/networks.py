"""Parity of whole networks, on the path that this device really takes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from ml_collections import ConfigDict

from depth_jax import runtime
from depth_jax.camera import Framing
from depth_jax.io.images import Pixels, resize_photo
from depth_jax.model_file import TrainedModel
from depth_jax.models import build_model, variable_shapes
from depth_jax.parity.checks import GRADIENT_TOLERANCE, OUTPUT_TOLERANCE, Check, compare, relative_error
from depth_jax.parity.samples import random_tensors, sample_batch
from depth_jax.parity.sides import BATCH_NORMS, as_torch, jax_pass, jit_training, reference, torch_pass
from depth_jax.reference import training
from depth_jax.reference.weights import torch_names
from depth_jax.training.task import Task
from depth_jax.weights import Tensors, flatten

BATCH, SIZE = 2, (64, 96)
STEPS = 3


def check_network(config: ConfigDict, *, half: bool = False) -> list[Check]:
    """Inference and training on random weights. bfloat16 is checked if the device uses it, or `half` asks."""
    model, tensors, (images, _) = _deterministic(config).model, _weights(config), sample_batch(BATCH, SIZE)
    return _check_inference(model, tensors, images, half) + _check_training(model, tensors, images)


def check_trained(trained: TrainedModel, photo: Pixels) -> list[Check]:
    """Inference on a trained model's own weights and input size."""
    images = resize_photo(photo, trained.framing.size)[None] / np.float32(255)
    return _check_inference(trained.config, flatten(trained.variables), images, half=False)


def check_steps(config: ConfigDict) -> list[Check]:
    """How the weights move over several steps of the config's own loss, optimiser and schedule."""
    config, tensors, batch = _deterministic(config), _weights(config), sample_batch(BATCH, SIZE)
    config.train.steps, config.train.accumulate = STEPS + 1, 1
    config.optimizer.learning_rate /= 100  # At full rate, random weights diverge.

    def steps(dtype: Any) -> list[Check]:
        weights, (images, depths) = _cast((tensors, batch), dtype)
        task = Task(config, build_model(config, dtype=dtype), Framing(SIZE, 1.0, 1.0, 1.0, False), max_depth=10.0)
        state = jax.jit(task.initial_state)(jax.random.key(0, impl="rbg"), weights)
        step = jit_training(task.step, static_argnums=3)
        for _ in range(STEPS):
            state, _ = step(state, {"image": images, "depth": depths}, None, None)
        module = reference(config.model, weights, dtype)
        training.fit(module, torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(depths), config.to_dict(), STEPS)
        start, end, learnt = as_torch(weights), as_torch(state.tensors), dict(module.named_parameters())
        moved = [name for name in reversed(learnt) if learnt[name].requires_grad]
        ours = {name: end[name] - start[name] for name in moved}
        theirs = {name: learnt[name].detach().numpy() - start[name] for name in moved}
        return [compare(f"{STEPS} steps", ours, theirs, GRADIENT_TOLERANCE, zeros=True)]

    return _in_enough_precision(steps)


def _check_inference(model: ConfigDict, tensors: Tensors, images: np.ndarray, half: bool) -> list[Check]:
    """There is no second try in float64, which the kernels do not run in."""
    module = reference(model, tensors)
    with jax.default_matmul_precision("highest"):
        ours = jax_pass(build_model(model, dtype=jnp.float32), tensors, images)
    exact = torch_pass(module, images).stages
    checks = [compare("inference", ours.stages, exact, OUTPUT_TOLERANCE)]
    if half or runtime.best_dtype() == jnp.bfloat16:
        rounded = torch_pass(module, images, half=True).stages
        tolerance = 2 * max(relative_error(rounded[name], exact[name]) for name in exact)
        ours = jax_pass(build_model(model, dtype=jnp.bfloat16), tensors, images)
        checks.append(compare("inference (bfloat16)", ours.stages, exact, tolerance))
    return checks


def _check_training(model: ConfigDict, tensors: Tensors, images: np.ndarray) -> list[Check]:
    slope = np.random.default_rng(0).standard_normal(images.shape[:3], np.float32)

    def train(dtype: Any) -> list[Check]:
        weights, inputs, slopes = _cast((tensors, images, slope), dtype)
        ours = jax_pass(build_model(model, dtype=dtype), weights, inputs, slopes)
        theirs = torch_pass(reference(model, weights, dtype), inputs, slopes)
        return [
            compare("training", ours.stages, theirs.stages, OUTPUT_TOLERANCE),
            compare("gradients", ours.gradients, theirs.gradients, GRADIENT_TOLERANCE, zeros=True),
            compare("statistics", ours.statistics, theirs.statistics, OUTPUT_TOLERANCE),
        ]

    return _in_enough_precision(train)


def _in_enough_precision(run: Callable[[Any], list[Check]]) -> list[Check]:
    """Runs in float32. What fails there must pass in float64, which forgives rounding but no fault."""
    with jax.default_matmul_precision("highest"):
        checks = run(np.float32)
        if not any(check.fault for check in checks):
            return checks
        with jax.enable_x64():
            exact = run(np.float64)
    pairs = zip(checks, exact, strict=True)
    return [wide._replace(quantity=f"{wide.quantity} (float64)") if check.fault else check for check, wide in pairs]


def _cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x, dtype), tree)


def _deterministic(config: ConfigDict) -> ConfigDict:
    config = ConfigDict(config.to_dict())
    config.model.drop_path, config.train.freeze, config.stages.joint = 0.0, (), False
    return config


def _weights(config: ConfigDict) -> Tensors:
    """Random weights, with BatchNorm statistics near their real ones, so that signals neither fade nor grow."""
    tensors = random_tensors(flatten(variable_shapes(config)))
    module = reference(config.model, tensors).train()
    for layer in module.modules():
        if isinstance(layer, BATCH_NORMS):
            layer.momentum = 0.9
    with torch.no_grad():
        module(torch.tensor(sample_batch(4, SIZE, seed=BATCH)[0]).permute(0, 3, 1, 2))
    measured = module.state_dict()
    return tensors | {name: measured[key].numpy() for name, key in torch_names(tensors).items() if "running" in key}
