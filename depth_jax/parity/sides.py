"""One pass through a network on each side, recorded under PyTorch's names and in its layouts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from ml_collections import ConfigDict

from depth_jax import runtime
from depth_jax.models import Tensors, flatten, unflatten
from depth_jax.models.building import as_maps, build_model, call, inference_variables
from depth_jax.reference import weights


class Pass(NamedTuple):
    stages: Tensors  # Each layer's output in the order computed, ending with the maps.
    gradients: Tensors  # Of the sum of depth times a given cotangent.
    statistics: Tensors


def torch_pass(
    module: torch.nn.Module, inputs: Tensors, cotangent: np.ndarray | None = None, *, half: bool = False
) -> Pass:
    """In training mode if there is a `cotangent`. With `half`, under PyTorch's own bfloat16 autocast."""
    stages = {}

    def record(name: str, layer: torch.nn.Module) -> Any:
        def hook(_: Any, __: Any, output: Any) -> None:
            if isinstance(output, torch.Tensor):
                stages[name] = _numpy(output.movedim(1, -1) if output.ndim >= 4 else output)

        return layer.register_forward_hook(hook)

    hooks = [record(name, layer) for name, layer in module.named_modules() if _is_stage(name)]
    with torch.set_grad_enabled(cotangent is not None), torch.autocast("cpu", torch.bfloat16, enabled=half):
        maps = call(module.train(cotangent is not None), torch_inputs(inputs))
    stages |= {name: _numpy(x) for name, x in maps.items()}
    for hook in hooks:
        hook.remove()
    if cotangent is None:
        return Pass(stages, {}, {})
    module.zero_grad()
    maps["depth"].backward(torch.tensor(cotangent))
    # Gradients flow from the last layer, so that is where a fault shows first.
    gradients = {
        name: _numpy(torch.zeros_like(x) if x.grad is None else x.grad)
        for name, x in reversed(list(module.named_parameters()))
    }
    return Pass(stages, gradients, {name: _numpy(x) for name, x in module.named_buffers() if "running" in name})


def jax_pass(
    config: ConfigDict, dtype: Any, tensors: Tensors, inputs: Tensors, cotangent: np.ndarray | None = None
) -> Pass:
    """In training mode if there is a `cotangent`; otherwise on folded variables, as `Predictor` runs."""
    train, variables, model = cotangent is not None, unflatten(tensors), build_model(config, dtype=dtype)

    def forward(params: Any, rest: Any, inputs: Any) -> Any:
        options: Any = {"train": train, "capture_intermediates": True, "mutable": ["batch_stats"]}
        output, kept = model.apply({**rest, "params": params}, inputs.pop("image"), **inputs, **options)
        calls = {
            name.replace("/", ".").removesuffix(".__call__"): x[-1]
            for name, x in flatten(kept["intermediates"]).items()
        }
        stages = {name: x for name, x in calls.items() if _is_stage(name) and isinstance(x, jax.Array)}
        return as_maps(output)["depth"], (stages | as_maps(output), kept.get("batch_stats", {}))

    def backward(params: Any, rest: Any, inputs: Any, cotangent: Any) -> Any:
        _, pull, (stages, statistics) = jax.vjp(lambda params: forward(params, rest, inputs), params, has_aux=True)
        return stages, {"params": pull(jnp.asarray(cotangent))[0], "batch_stats": statistics}

    if not train:
        variables = dict(inference_variables(config, variables, dtype))
        return Pass(runtime.jit(forward)(variables.pop("params"), variables, inputs)[1][0], {}, {})
    stages, tree = jit_training(backward)(variables.pop("params"), variables, inputs, cotangent)
    named = as_torch(flatten(tree))
    statistics = {name: x for name, x in named.items() if "running" in name}
    return Pass(stages, {name: x for name, x in named.items() if name not in statistics}, statistics)


def jit_training(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles as training does, except that a CPU leaves its machine code unoptimised, which halves the wait."""
    if jax.default_backend() == "cpu":
        return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)
    return runtime.jit(function, training=True, **options)


def torch_inputs(inputs: Tensors) -> Tensors:
    return {name: torch.tensor(x).movedim(-1, 1) if x.ndim == 4 else torch.tensor(x) for name, x in inputs.items()}


def as_torch(tensors: Tensors) -> Tensors:
    return {name: x.numpy() for name, x in weights.state_dict(tensors).items()}


def _is_stage(name: str) -> bool:
    """Blocks are stages. What is inside them, the two sides may divide differently."""
    part, *rest = name.split(".")
    if rest[:1] == ["upsampler"] and len(rest) == 2:
        return rest[1].startswith(("horizontal", "vertical", "stage", "narrow"))
    return len(rest) == 1 and part != "head"


def _numpy(x: Any) -> np.ndarray:
    return x.detach().to(torch.promote_types(x.dtype, torch.float32)).numpy().copy()
