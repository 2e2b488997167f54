"""What is timed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    config: str
    train: bool
    batch: int


class Job(NamedTuple):
    """A case with the weights and the data that every contender gets."""

    case: Case
    tensors: dict[str, np.ndarray]
    images: np.ndarray  # RGB in [0, 1].
    depths: np.ndarray


class Contender(NamedTuple):
    """Inference takes uint8 photos on the device to metres there. Training is one SGD step on the L1 loss."""

    answer: np.ndarray  # The first call's depth or loss.
    call: Callable[[], Any]
    wait: Callable[[Any], Any]  # Blocks until a call's result is ready.


def cases(device: str) -> dict[str, Case]:
    batch = 128 if device == "gpu" else 16
    return {
        "proposed2-infer-b1": Case("cgn_nyu:proposed2", False, 1),
        f"proposed2-infer-b{batch}": Case("cgn_nyu:proposed2", False, batch),
        f"proposed2-train-b{batch}": Case("cgn_nyu:proposed2", True, batch),
    }
