"""From a config to a module, its variables and its twin, by the contract that every model keeps.

`model(image, train=..., **inputs)` takes RGB in [0, 1], (batch, height, width, 3), to metres, (batch, height, width),
or to a dict of such maps in which "depth" is one. Each function here takes a config or its `model` section.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from depth_jax import runtime
from depth_jax.camera import Size
from depth_jax.errors import UserError, choose
from depth_jax.models.registry import MODELS, Family, with_settings
from depth_jax.models.tensors import Tensors
from depth_ops import Kernels, gpu

logger = logging.getLogger(__name__)

Variables = dict[str, Any]
DType = jax.typing.DTypeLike


def family_of(config: ConfigDict) -> Family:
    if (name := _section(config).name) == "init":
        raise UserError("This config takes its network from a trained model. Name one with --init.")
    return MODELS[name]


def build_model(
    config: ConfigDict, *, path: Kernels = "auto", dtype: DType | None = None, product_dtype: DType | None = None
) -> nn.Module:
    """The module that `config` describes. By default it takes this device's fast path.

    `product_dtype` replaces `dtype` in any part that is mostly large matrix products, as a transformer is.
    """
    model, _, dtype = _section(config), family_of(config), dtype or runtime.best_dtype()
    settings = {"config": model, "kernels": usable_kernels(path), "dtype": dtype}
    settings["product_dtype"] = product_dtype or dtype
    return MODELS.bind(model.name, model.options, **settings)()


def usable_kernels(kernels: Kernels) -> Kernels:
    choose("path, or train.kernels,", kernels, dict.fromkeys(("auto", "plain", "fused")))
    if kernels == "fused" and not gpu.can_fuse():
        logger.warning("The fused kernels need an NVIDIA GPU since Ampere and the cuda extra, so XLA's will run.")
        return "auto"
    return kernels


def input_names(config: ConfigDict) -> tuple[str, ...]:
    """What the model is called with, beside the image."""
    inputs = family_of(config).inputs
    return tuple(inputs(_section(config)) if callable(inputs) else inputs)


def blank_inputs(names: Sequence[str], size: Size) -> dict[str, Any]:
    """A batch of one. "focal" is fx and fy in pixels of the input, and "labels" and "edges" are 8-bit guides."""
    guide = jnp.zeros((1, *size), jnp.uint8)
    known = {"focal": jnp.ones((1, 2)), "labels": guide, "edges": guide}
    return {"image": jnp.zeros((1, *size, 3))} | {name: choose("input", name, known) for name in names}


def call(model: Callable[..., Any], inputs: Mapping[str, Any], **options: Any) -> dict[str, Any]:
    """A model's maps, by name."""
    return as_maps(model(inputs["image"], **{name: x for name, x in inputs.items() if name != "image"}, **options))


def as_maps(output: Any) -> dict[str, Any]:
    return dict(output) if isinstance(output, Mapping) else {"depth": output}


def initialize(config: ConfigDict, key: jax.Array, size: Size) -> Variables:
    """Fresh variables, once the model has been seen to keep the contract at `size`."""
    family, name = family_of(config), _section(config).name
    if any(side % family.stride for side in size):
        raise UserError(f"data.size is {size}; expected multiples of {family.stride}, such as 224x288.")
    inputs, model = blank_inputs(input_names(config), size), build_model(config, path="plain")
    output, variables = model.init_with_output(key, inputs.pop("image"), **inputs, train=False)
    if not family.objective:
        shapes = {key: getattr(x, "shape", type(x).__name__) for key, x in as_maps(output).items()}
        if "depth" not in shapes or set(shapes.values()) != {(1, *size)}:
            raise UserError(f"The model {name} gave {shapes} for one image; expected depth of shape {(1, *size)}.")
    return dict(variables)


def variable_shapes(config: ConfigDict, size: Size | None = None) -> Variables:
    """At `size`, or at a whole config's own."""
    return jax.eval_shape(lambda key: initialize(config, key, size or tuple(config.data.size)), jax.random.key(0))


def inference_variables(config: ConfigDict, variables: Variables, dtype: DType | None = None) -> Variables:
    """Folded, if the family folds; the kernels outside its head are then in the dtype that they are used in."""

    def cast(path: tuple[Any, ...], x: Any) -> Any:
        is_kernel = path[-1].key == "kernel" and all(p.key != "head" for p in path)
        return x.astype(dtype or runtime.best_dtype()) if is_kernel else x

    fold = family_of(config).fold
    return jax.tree.map_with_path(cast, fold(jax.device_get(variables))) if fold else variables


def build_twin(config: ConfigDict, tensors: Tensors, dtype: str = "float32") -> Any:
    """The model in PyTorch, holding `tensors`."""
    import torch

    from depth_jax.reference import weights

    model, twin = _section(config), family_of(config).twin
    if not twin:
        raise UserError(f"This needs a PyTorch twin of {model.name!r}. Give one as twin= where it is registered.")
    module = with_settings(twin, config=model, **model.options)().to(getattr(torch, dtype))
    weights.load(module, tensors)
    return module


def _section(config: ConfigDict) -> ConfigDict:
    return config.get("model", config)
