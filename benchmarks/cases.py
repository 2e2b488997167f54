"""What is timed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from depth_jax import load_config

# One loss and one optimiser for every network, on both sides.
RECIPE = {"loss.name": "l1_ssim", "loss.ssim_weight": 0.0, "model.drop_path": 0.0, "optimizer.clip_norm": 0.0}
RECIPE |= {"optimizer.name": "sgd", "optimizer.schedule": "staircase", "optimizer.learning_rate": 1e-3}


class Case(NamedTuple):
    config: str
    train: bool
    batch: int

    def load(self) -> Any:
        return load_config(self.config, RECIPE)


class Job(NamedTuple):
    """A case with the weights and the data that every contender gets."""

    case: Case
    dtype: str  # "float32" or "bfloat16".
    path: str  # Ours.
    tensors: dict[str, np.ndarray]
    images: np.ndarray  # RGB in [0, 1].
    depths: np.ndarray


class Contender(NamedTuple):
    """Inference takes uint8 photos on the device to metres there. Training is one SGD step on the L1 loss."""

    answer: np.ndarray  # The first call's depth or loss.
    call: Callable[[], Any]
    wait: Callable[[Any], Any]  # Blocks until a call's result is ready.


def cases(device: str) -> dict[str, Case]:
    """Each network at batch 1 and in training. A CPU takes smaller batches, and the grid networks' small recipe.

    It also infers with the other MobileNet networks.
    """
    gpu = device == "gpu"
    networks: dict[str, tuple[Any, ...]] = {  # The config, the training batch, and any further inference batches.
        "proposed2": ("cgn_nyu:proposed2", 128, 3, 128, 256) if gpu else ("cgn_nyu:proposed2", 16, 3, 16),
        "proposed2-kitti": ("cgn_kitti:proposed2", 24 if gpu else 4),
        "proposed3": ("cgn_nyu:proposed3", 128 if gpu else 4),
        "indoor-base": ("labeled:indoor_base", 16 if gpu else 1),
        "bgunet": ("bgrid_nyu:geometry" if gpu else "labeled:geometry", 4),
        "bgesunet": ("bgrid_nyu:full" if gpu else "labeled:bgrid", 4),
    }
    known: dict[str, Case] = {}
    for name, (config, training, *batches) in networks.items():
        known |= {f"{name}-infer-b{batch}": Case(config, False, batch) for batch in (1, *batches)}
        known[f"{name}-train-b{training}"] = Case(config, True, training)
    if not gpu:
        known |= {
            f"{name}-infer-b1": Case(f"cgn_nyu:{name}", False, 1) for name in ("proposed1", "fastdepth1", "fastdepth2")
        }
    return known
