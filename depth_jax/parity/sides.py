"""One pass through a network on each side, recorded under PyTorch's names and in its layouts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from ml_collections import ConfigDict

from depth_jax import runtime
from depth_jax.inference.predictor import inference_variables
from depth_jax.models import Model
from depth_jax.reference import CGN, build, weights
from depth_jax.weights import Tensors, flatten, unflatten

BATCH_NORMS = torch.nn.BatchNorm2d, torch.nn.BatchNorm3d


class Pass(NamedTuple):
    stages: Tensors  # Each layer's output in the order computed, ending with "depth".
    gradients: Tensors  # Of the sum of depth times a given slope.
    statistics: Tensors


def reference(model: ConfigDict, tensors: Tensors, dtype: Any = np.float32) -> torch.nn.Module:
    module = build(model.to_dict()).to(torch.float64 if dtype == np.float64 else torch.float32)
    weights.load(module, tensors)
    return module


def torch_pass(
    module: torch.nn.Module, images: np.ndarray, slope: np.ndarray | None = None, *, half: bool = False
) -> Pass:
    """In training mode if there is a `slope`. With `half`, under PyTorch's own bfloat16 autocast."""
    stages = {}

    def record(name: str, layer: torch.nn.Module) -> Any:
        def hook(_: Any, __: Any, output: Any) -> None:
            if isinstance(output, torch.Tensor):
                stages[name] = _numpy(output.movedim(1, -1) if output.ndim >= 4 else output)

        return layer.register_forward_hook(hook)

    hooks = [record(name or "depth", layer) for name, layer in module.named_modules() if _is_stage(name)]
    if slope is not None and not isinstance(module, CGN):
        norms = (
            layer for name, layer in module.named_modules() if isinstance(layer, BATCH_NORMS) and "encoder" not in name
        )
        hooks += [layer.register_forward_hook(_keep_biased_variance) for layer in norms]
    with torch.set_grad_enabled(slope is not None), torch.autocast("cpu", torch.bfloat16, enabled=half):
        depth = module.train(slope is not None)(torch.tensor(images).permute(0, 3, 1, 2))
    for hook in hooks:
        hook.remove()
    if slope is None:
        return Pass(stages, {}, {})
    module.zero_grad()
    depth.backward(torch.tensor(slope))
    # Gradients flow from the last layer, so that is where a fault shows first.
    gradients = {
        name: _numpy(torch.zeros_like(x) if x.grad is None else x.grad)
        for name, x in reversed(list(module.named_parameters()))
    }
    return Pass(stages, gradients, {name: _numpy(x) for name, x in module.named_buffers() if "running" in name})


def jax_pass(model: Model, tensors: Tensors, images: np.ndarray, slope: np.ndarray | None = None) -> Pass:
    """In training mode if there is a `slope`; otherwise on folded variables, as `Predictor` runs."""
    train, variables = slope is not None, unflatten(tensors)

    def forward(params: Any, rest: Any, images: Any) -> Any:
        depth, kept = model.apply(
            {**rest, "params": params}, images, train=train, capture_intermediates=True, mutable=["batch_stats"]
        )
        calls = {
            name.removesuffix("__call__").strip("/").replace("/", "."): x
            for name, x in flatten(kept["intermediates"]).items()
        }
        stages = {
            name or "depth": x[-1] for name, x in calls.items() if _is_stage(name) and isinstance(x[-1], jax.Array)
        }
        return depth, (stages, kept["batch_stats"])

    def backward(params: Any, rest: Any, images: Any, slope: Any) -> Any:
        _, pull, (stages, statistics) = jax.vjp(lambda params: forward(params, rest, images), params, has_aux=True)
        return stages, {"params": pull(jnp.asarray(slope))[0], "batch_stats": statistics}

    if not train:
        variables = inference_variables(variables, model)
        return Pass(runtime.jit(forward)(variables.pop("params"), variables, images)[1][0], {}, {})
    stages, tree = jit_training(backward)(variables.pop("params"), variables, images, slope)
    named = as_torch(flatten(tree))
    statistics = {name: x for name, x in named.items() if "running" in name}
    return Pass(stages, {name: x for name, x in named.items() if name not in statistics}, statistics)


def jit_training(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles as training does, except that a CPU leaves its machine code unoptimised, which halves the wait."""
    if jax.default_backend() == "cpu":
        return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)
    return runtime.jit(function, training=True, **options)


def as_torch(tensors: Tensors) -> Tensors:
    return {name: x.numpy() for name, x in weights.state_dict(tensors).items()}


def _keep_biased_variance(layer: Any, inputs: Any, _: Any) -> None:
    """Flax's own BatchNorm, which `bgrid_jax` uses, remembers the biased variance, and PyTorch the unbiased."""
    if layer.training:
        values = inputs[0].detach().transpose(0, 1).flatten(1)
        layer.running_var.data -= layer.momentum * values.var(1) / values.shape[1]


def _is_stage(name: str) -> bool:
    """Blocks are stages. What is inside them, the two sides may divide differently."""
    part, *rest = name.split(".")
    if rest[:1] == ["upsampler"] and len(rest) == 2:
        return rest[1].startswith(("horizontal", "vertical", "stage", "narrow"))
    return not name or (len(rest) == 1 and part != "head")


def _numpy(x: Any) -> np.ndarray:
    return x.detach().to(torch.promote_types(x.dtype, torch.float32)).numpy().copy()
