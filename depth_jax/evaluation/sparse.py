"""Scoring with a few points of the truth given to the model."""

import zlib

import numpy as np

from depth_jax.data import Example
from depth_jax.errors import UserError
from depth_jax.evaluation.protocols import Protocol


def with_known_points(example: Example, count: int, protocol: Protocol) -> Example:
    """Moves `count` of the readings that are scored from its truth to its "known". Its name seeds the choice."""
    depth = example.depth
    scored = np.zeros(depth.shape, bool)
    scored[protocol.crop.slices(depth.shape) if protocol.crop else ...] = True
    nearest, farthest = protocol.cap or (0, np.inf)
    places = np.flatnonzero(scored & (depth > nearest) & (depth < farthest))
    if len(places) < 2 * count:
        raise UserError(
            f"{example.name} has {len(places)} readings, too few to give {count} and score as many. "
            "Lower --known-points."
        )
    chosen = np.random.default_rng(zlib.crc32(example.name.encode())).choice(places, count, replace=False)
    known = np.zeros_like(depth)
    known.flat[chosen] = depth.flat[chosen]
    return example._replace(depth=depth - known, known=known)
