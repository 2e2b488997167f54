"""How long trained networks take on one image. They take turns, so that a busy moment slows them all."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from depth_jax import runtime
from depth_jax.inference.predictor import Predictor
from depth_jax.models.building import blank_inputs

ROUNDS = 9
CALLS = 5


def milliseconds(predictors: Mapping[str, Predictor]) -> dict[str, dict[str, float]]:
    """The median "ms" of each, and for one that has a `decode` method, the "decoder_ms" of all after its encoder."""
    calls = {name: _calls(predictor) for name, predictor in predictors.items()}
    _, *rounds = [jax.tree.map(_time, calls) for _ in range(1 + ROUNDS)]
    return jax.tree.map(lambda *times: statistics.median(times), *rounds)


def _calls(predictor: Predictor) -> dict[str, Callable[[], Any]]:
    model, variables = predictor.model, predictor.variables
    image = np.random.default_rng(0).integers(256, size=(1, *predictor.framing.size, 3), dtype=np.uint8)
    inputs = jax.device_put(blank_inputs(predictor.inputs, predictor.framing.size) | {"image": image})
    calls: dict[str, Callable[[], Any]] = {"ms": functools.partial(predictor.network, inputs)}
    if hasattr(model, "decode"):
        encode, decode = (
            runtime.jit(functools.partial(model.apply, method=method, train=False), small=predictor.is_small)
            for method in ("encode", "decode")
        )
        given = variables, (pixels := inputs["image"] / 255), encode(variables, pixels)
        calls["decoder_ms"] = functools.partial(decode, *given, **{name: inputs[name] for name in predictor.inputs})
    return calls


def _time(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready([call() for _ in range(CALLS)])
    return 1e3 * (time.perf_counter() - start) / CALLS
