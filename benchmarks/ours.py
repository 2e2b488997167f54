"""The product's own `Predictor` and train step."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cases import Contender, Job
from depth_jax import Predictor, build_model
from depth_jax.camera import Framing
from depth_jax.models import TrainedModel, unflatten
from depth_jax.runtime import shardings
from depth_jax.training.feed import jit_step
from depth_jax.training.task import Task
from depth_ops import Kernels, gpu


def prepare(job: Job, path: Kernels) -> Contender:
    if path == "fused" and not gpu.can_fuse():
        raise SystemExit("The fused kernels need an NVIDIA GPU and the cuda extra.")
    config, dtype = job.case.load(), jnp.dtype(job.dtype)
    config.train.kernels = path
    framing = Framing(config.data.size, 1.0, 1.0, 1.0, calibrated=False)
    if not job.case.train:
        predictor = Predictor(TrainedModel(config.model, unflatten(job.tensors), framing, 10.0), path=path, dtype=dtype)
        images, size = np.rint(255 * job.images).astype(np.uint8), job.case.batch
        if jax.default_backend() == "cpu":  # As a list of photos is taken there.
            size = min(size, predictor.batch_size)
        parts = [jax.device_put({"image": images[start : start + size]}) for start in range(0, len(images), size)]

        def infer() -> list[Any]:
            return [predictor.network(part)["depth"] for part in parts]

        return Contender(np.concatenate(infer()), infer, jax.block_until_ready)

    task, (whole, split) = Task(config, build_model(config, path=path, dtype=dtype), framing, 10.0), shardings()
    state = jax.jit(task.initial_state, out_shardings=whole)(jax.random.key(0), job.tensors)
    views, step = jax.device_put({"image": job.images, "depth": job.depths}, split), jit_step(task, None)

    def call() -> Any:
        nonlocal state
        state, loss = step(state, views, None)
        return loss

    return Contender(np.asarray(call()), call, jax.block_until_ready)
