"""Seeded weights and inputs that exercise everything: no zero bias, unit variance or empty adapter hides a fault."""

import math

import numpy as np

from depth_jax.camera import Size
from depth_jax.data import rooms
from depth_jax.io.images import resize_photo, resize_truth
from depth_jax.models import Tensors


def random_tensors(shapes: Tensors, seed: int = 0) -> Tensors:
    rng = np.random.default_rng(seed)

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        leaf = name.rpartition("/")[2]
        if leaf in ("kernel", "adapter_in"):
            return rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[:-1]))
        if leaf.startswith("gain") or name.endswith("conv3/scale"):  # Small residual branches keep deep stacks stable.
            return rng.uniform(0.1, 0.3, shape)
        if leaf in ("scale", "var"):
            return rng.uniform(0.7, 1.3, shape)
        # A positive bias keeps a paper head's ReLU open.
        return rng.normal(3.0 if name.startswith("params/head") else 0.0, 0.1, shape)

    return {name: draw(name, x.shape).astype(np.float32) for name, x in shapes.items()}


def sample_batch(batch: int, size: Size, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Generated rooms: RGB in [0, 1], and depth in which a tenth of the pixels are holes."""
    frames = [rooms.render(seed + index) for index in range(batch)]
    images = np.stack([resize_photo(pixels, size) for pixels, _ in frames]) / np.float32(255)
    depths = np.stack([resize_truth(depth, size) for _, depth in frames])
    return images, depths * (np.random.default_rng(seed).random(depths.shape) > 0.1)
