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
from depth_jax.configs import changed
from depth_jax.io.images import Pixels, resize_photo
from depth_jax.models import Tensors, TrainedModel, build_model, flatten, variable_shapes
from depth_jax.models.building import build_twin, call, input_names
from depth_jax.parity.checks import GRADIENT_TOLERANCE, OUTPUT_TOLERANCE, Check, compare, relative_error
from depth_jax.parity.samples import random_tensors, sample_batch
from depth_jax.parity.sides import Pass, as_torch, jax_pass, jit_training, torch_inputs, torch_pass
from depth_jax.reference import training
from depth_jax.reference.weights import torch_names
from depth_jax.training.task import Task

BATCH, SIZE = 2, (64, 96)
STEPS = 3


def check_network(config: ConfigDict, *, half: bool = False) -> list[Check]:
    """Inference and training on random weights. bfloat16 is checked if the device uses it, or `half` asks."""
    model, tensors = _deterministic(config).model, _weights(config)
    inputs = _inputs(model, sample_batch(BATCH, SIZE)[0])
    return _check_inference(model, tensors, inputs, half) + _check_training(model, tensors, inputs)


def check_trained(trained: TrainedModel, photo: Pixels) -> list[Check]:
    """Inference on a trained model's own weights and input size."""
    images = resize_photo(photo, trained.framing.size)[None] / np.float32(255)
    return _check_inference(trained.config, flatten(trained.variables), _inputs(trained.config, images), half=False)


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
        module = build_twin(config, weights, dtype.__name__)
        training.fit(module, torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(depths), config.to_dict(), STEPS)
        start, end, trainable = as_torch(weights), as_torch(state.tensors), dict(module.named_parameters())
        moved = [name for name in reversed(trainable) if trainable[name].requires_grad]
        ours = {name: end[name] - start[name] for name in moved}
        theirs = {name: trainable[name].detach().numpy() - start[name] for name in moved}
        return [compare(f"{STEPS} steps", ours, theirs, GRADIENT_TOLERANCE, zeros=True)]

    return _in_enough_precision(steps)


def _check_inference(model: ConfigDict, tensors: Tensors, inputs: Tensors, half: bool) -> list[Check]:
    """There is no second try in float64, which the kernels do not run in."""
    module = build_twin(model, tensors)
    with jax.default_matmul_precision("highest"):
        ours, exact = jax_pass(model, jnp.float32, tensors, inputs), torch_pass(module, inputs)
    checks = [_compare_stages("inference", ours, exact, OUTPUT_TOLERANCE)]
    if half or runtime.best_dtype() == jnp.bfloat16:
        rounded = torch_pass(module, inputs, half=True).stages
        tolerance = 2 * max(relative_error(rounded[name], x) for name, x in exact.stages.items())
        ours = jax_pass(model, jnp.bfloat16, tensors, inputs)
        checks.append(_compare_stages("inference (bfloat16)", ours, exact, tolerance))
    return checks


def _check_training(model: ConfigDict, tensors: Tensors, inputs: Tensors) -> list[Check]:
    cotangent = np.random.default_rng(0).standard_normal(inputs["image"].shape[:3], np.float32)

    def train(dtype: Any) -> list[Check]:
        weights, *given = _cast((tensors, inputs, cotangent), dtype)
        ours = jax_pass(model, dtype, weights, *given)
        theirs = torch_pass(build_twin(model, weights, dtype.__name__), *given)
        checks = [
            _compare_stages("training", ours, theirs, OUTPUT_TOLERANCE),
            compare("gradients", ours.gradients, theirs.gradients, GRADIENT_TOLERANCE, zeros=True),
            compare("statistics", ours.statistics, theirs.statistics, OUTPUT_TOLERANCE),
        ]
        return checks if ours.statistics or theirs.statistics else checks[:2]

    return _in_enough_precision(train)


def _compare_stages(quantity: str, ours: Pass, theirs: Pass, tolerance: float) -> Check:
    """Those that both have, which always include the depth."""
    expected = {name: x for name, x in theirs.stages.items() if name in ours.stages}
    return compare(quantity, {name: ours.stages[name] for name in expected}, expected, tolerance)


def _inputs(model: ConfigDict, images: np.ndarray) -> Tensors:
    focal = np.full((len(images), 2), (70, 80), np.float32)
    return {"image": images} | ({"focal": focal} if "focal" in input_names(model) else {})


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
    return changed(config, {"model.drop_path": 0.0, "train.freeze": (), "stages.joint": False})


def _weights(config: ConfigDict) -> Tensors:
    """Random weights, with BatchNorm statistics near their real ones, so that signals neither fade nor grow."""
    tensors = random_tensors(flatten(variable_shapes(config)))
    module = build_twin(config, tensors).train()
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
            layer.momentum = 0.9
    with torch.no_grad():
        call(module, torch_inputs(_inputs(config.model, sample_batch(4, SIZE, seed=BATCH)[0])))
    measured = module.state_dict()
    return tensors | {name: measured[key].numpy() for name, key in torch_names(tensors).items() if "running" in key}
