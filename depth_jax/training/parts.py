"""Freezing a model's parts, and tapping its encoder. A part is named by its path, as "decoder/tail" is."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as nn

from depth_jax.errors import UserError
from depth_jax.models.tensors import Tensors, is_backbone


def split_frozen(tensors: Tensors, parts: Sequence[str], *, adapters: bool) -> tuple[Tensors, Tensors]:
    """The trainable tensors, and the frozen ones. An encoder with adapters learns through them alone."""
    paths = {name: name.removeprefix("params/") for name in tensors if name.startswith("params/")}
    for part in parts:
        if not any(_within(path, [part]) for path in paths.values()):
            known = sorted({"/".join(path.split("/")[:depth]) for path in paths.values() for depth in (1, 2)})
            raise UserError(f"train.freeze names {part!r}, but the model's parts are {', '.join(known)}.")
    learns = {name for name, path in paths.items() if not (_within(path, parts) or (adapters and is_backbone(name)))}
    if not learns:
        raise UserError(f"train.freeze={tuple(parts)} leaves nothing to train.")
    return {n: x for n, x in tensors.items() if n in learns}, {n: x for n, x in tensors.items() if n not in learns}


def in_inference_mode(parts: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    """Within the block, `parts` run with `train=False`, so their running statistics stay frozen too."""

    def intercept(method: Callable[..., Any], args: Any, kwargs: dict[str, Any], context: Any) -> Any:
        if "train" in kwargs and _within("/".join(context.module.path), parts):
            kwargs = {**kwargs, "train": False}
        return method(*args, **kwargs)

    return nn.intercept_methods(intercept) if parts else contextlib.nullcontext()


@contextlib.contextmanager
def encoder_maps(cached: dict[int, Any] | None = None) -> Iterator[dict[int, Any]]:
    """Receives what a model's `encode` method gives within the block. `cached` maps take that call's place."""
    maps = dict(cached or {})

    def intercept(method: Callable[..., Any], args: Any, kwargs: dict[str, Any], context: Any) -> Any:
        if context.method_name != "encode" or context.module.path:
            return method(*args, **kwargs)
        output = cached or method(*args, **kwargs)
        maps.update(output if isinstance(output, dict) else {})
        return output

    with nn.intercept_methods(intercept):
        yield maps


def _within(path: str, parts: Sequence[str]) -> bool:
    return any(f"{path}/".startswith(f"{part}/") for part in parts)
