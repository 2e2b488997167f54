"""Does CSR's lower operation count make a faster decoder? Run: python -m benchmarks.decoders"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from depth_jax import build_model, load_config, runtime
from depth_jax.configs import variants
from depth_jax.models import flatten, unflatten, variable_shapes
from depth_jax.models.building import inference_variables
from depth_jax.models.summary import summarize
from depth_jax.parity.samples import random_tensors

PAIRS = ("proposed1", "fastdepth1", "proposed2", "fastdepth2", "proposed3", "unet_resnet50")


def decoder(name: str, batch: int) -> Callable[[], Any]:
    """Everything after the encoder, folded for inference, on random maps."""
    config, rng = load_config(name), np.random.default_rng(0)
    model, image = build_model(config), jnp.zeros((batch, *config.data.size, 3))
    variables = jax.device_put(inference_variables(config, unflatten(random_tensors(flatten(variable_shapes(config))))))
    shapes = jax.eval_shape(lambda: model.bind(variables).encode(image, train=False))
    maps = jax.device_put(jax.tree.map(lambda x: rng.standard_normal(x.shape).astype(x.dtype), shapes))
    variables["params"].pop("encoder")
    decode = runtime.jit(lambda variables, maps: model.bind(variables).decode(image, maps, train=False))
    return lambda: decode(variables, maps)


def milliseconds(call: Callable[[], Any], calls: int = 5) -> float:
    start = time.perf_counter()
    jax.block_until_ready([call() for _ in range(calls)])
    return 1e3 * (time.perf_counter() - start) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=1)
    batch = parser.parse_args().batch
    names = [f"cgn_nyu:{variant}" for variant in PAIRS] + variants("cgn_upsamplers")
    calls = {name: decoder(name, batch) for name in names}
    _, *rounds = [{name: milliseconds(call) for name, call in calls.items()} for _ in range(12)]
    print(f"Decoders at batch {batch} on {jax.devices()[0].device_kind}:")
    for name in names:
        operations, ms = summarize(load_config(name))["decoder_operations"], statistics.median(x[name] for x in rounds)
        print(f"{name:30} {operations / 1e6:7.1f}M operations {ms:8.2f} ms")


if __name__ == "__main__":
    main()
