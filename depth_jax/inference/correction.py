"""Corrects a prediction by the depths that are already known, as a pure JAX function.

The error in log depth is a Gaussian process over a pixel's place and its predicted log depth, so it spreads along a
surface and stops at an edge. Its kernels are separable, so a few matrix products put its mean in a bilateral grid,
which every pixel then slices. All this is at half the network's resolution, at which its maps were drawn.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float

from bgrid_jax import slice_grid

Map = Float[Array, "h w"]

FITTED, MOST = 512, 1 << 16  # Readings: that the process is fitted to, and that fill in the detail after it.
CELL, LEVELS = 4, 16  # The grid's spatial step, and its steps of log depth.
USUAL_ERROR = 0.12  # For a model that states none.


class Readings(NamedTuple):
    """Places are shares of the photo's sides. A depth of 0 is padding."""

    y: Float[Array, " n"]
    x: Float[Array, " n"]
    depth: Float[Array, " n"]


class Prior(NamedTuple):
    """What a model's errors are like, in log depth. The figures were fitted on held-out training scenes."""

    sizes: Any = (0.09, 0.05)  # The deviation of each kernel,
    reaches: Any = (0.65, 0.09)  # its length in shares of the photo's side,
    thicknesses: Any = (0.7, 0.2)  # and its length in log depth.
    scale: Any = 0.08  # The deviation of the error that all pixels share.
    noise: Any = 0.015  # A reading's.
    power: Any = 0.2  # Errors grow with this power of the model's stated one.
    wild: Any = 0.65  # A reading this far from those around it is passed over.
    remains: Any = (0.4, 0.5, 3.0, 0.03)  # Of the error; see `_remaining`.


PRIOR = Prior()


def sample(known: Any, count: int) -> Readings:
    """Up to `count` of a map's readings, spread evenly among them. The map is NumPy's or JAX's."""
    xp, (height, width), valid = known.__array_namespace__(), known.shape, ((known > 0) & (known < np.inf)).ravel()
    places = np.append(np.flatnonzero(valid), 0) if xp is np else jnp.flatnonzero(valid, size=valid.size)
    total, index = xp.count_nonzero(valid), np.arange(count)
    # Equal steps could all fall in one column, so each is offset by a multiple of the golden ratio.
    shares = ((index + index * 0.618034 % 1) / count).astype(np.float32)
    ranks = xp.where(total > count, shares * xp.asarray(total, xp.float32), index).astype(xp.int32)
    chosen = places[xp.maximum(xp.minimum(ranks, total - 1), 0)]
    fields = (chosen // width + 0.5) / height, (chosen % width + 0.5) / width, known.ravel()[chosen]
    return Readings(*(xp.where(index < total, x, 0).astype(xp.float32) for x in fields))


@jax.default_matmul_precision("highest")
def correct(
    maps: dict[str, Map], fitted: Readings, dense: Readings | None = None, prior: Prior = PRIOR
) -> tuple[dict[str, Map], Array]:
    """`maps` with "depth", "error" and "sky" corrected, and the median log of the readings over the prediction."""
    halved = {name: _halved(x) for name, x in (maps | {"depth": jnp.log(maps["depth"])}).items()}
    log_depth, stated = halved["depth"], halved.get("error", jnp.full_like(halved["depth"], USUAL_ERROR))
    size, (low, high) = (stated / USUAL_ERROR).clip(0.3, 4) ** prior.power, (log_depth.min(), log_depth.max())
    guide = (log_depth - low) / (high - low + 1e-3)

    (residual, valid), places = _residuals(log_depth, fitted), _places(fitted, log_depth)
    level, own_size = _read(guide, fitted), _read(size, fitted)
    cells, side = [-(-n // CELL) for n in log_depth.shape], log_depth.size**0.5
    axes = [(x / CELL, n, CELL / side) for x, n in zip(places, cells, strict=True)]
    axes.append((level * (LEVELS - 1), LEVELS, (high - low) / (LEVELS - 1)))
    kernels = [
        [_factor(*axis, length) for axis, length in zip(axes, (reach, reach, thickness), strict=True)]
        for reach, thickness in zip(prior.reaches, prior.thicknesses, strict=True)
    ]
    likeness = [y[1] * x[1] * z[1] for y, x, z in kernels]

    median = jnp.nan_to_num(jnp.nanmedian(jnp.where(valid, residual, jnp.nan)))
    trust = _trust(residual - median, valid, likeness[-1] + 0.02 * likeness[0] ** 2, prior.wild)
    # The scale is off by more than usual if the readings agree on that beyond chance, as with a wrong lens.
    chance = 16 * sum(s**2 for s in prior.sizes) * jnp.sum(own_size**2 * trust) / jnp.maximum(trust.sum(), 1) ** 2
    offset = median * jnp.maximum(1 - chance / (median**2 + 1e-9), 0)
    local = sum(s**2 * k for s, k in zip(prior.sizes, likeness, strict=True))
    covariance = prior.scale**2 + jnp.outer(own_size, own_size) * local
    weights = _solve(covariance, (trust + 1e-12) / (prior.noise**2 + 0.1 * (1 - trust) ** 2), residual - offset)

    terms = [_spread(s**2 * own_size * weights, kernel) for s, kernel in zip(prior.sizes, kernels, strict=True)]
    marks = {"error": trust} if "error" in maps else {}  # Readings whose nearness changes another map.
    marks |= {"sky": valid & (_read(halved["sky"], fitted) > 0.75)} if "sky" in maps else {}
    grid = jnp.stack([sum(terms), *(_spread(x, kernels[-1]) for x in marks.values())], axis=-1)
    mean, *nearness = jnp.moveaxis(slice_grid(grid, guide * (LEVELS - 1) * 16 / 255, CELL, 16), -1, 0)
    shift, near = offset + prior.scale**2 * weights.sum() + size * mean, dict(zip(marks, nearness, strict=True))
    detail, covered = _detail(log_depth + shift, dense) if dense else (0.0, 0.0)
    factors = {"depth": jnp.exp(shift + detail)}
    if "error" in maps:
        factors["error"] = _remaining(trust.sum(), near["error"] + 30 * covered, *prior.remains)
    if "sky" in maps:  # What a sensor has hit is not sky, whatever it looks like.
        factors["sky"] = (1 - covered) / (1 + 4 * near["sky"])
    return maps | {name: maps[name] * _doubled(x, maps[name]) for name, x in factors.items()}, median


def correct_by_map(maps: dict[str, Map], known: Map) -> dict[str, Map]:
    """`correct` where the number of readings is not known until it runs."""
    fitted, dense = sample(known, FITTED), sample(known, MOST)
    return correct(maps, fitted, dense._replace(depth=dense.depth * (fitted.depth[-1] > 0)))[0]


def _places(readings: Readings, like: Map) -> list[Array]:
    return [share * side - 0.5 for share, side in zip(readings[:2], like.shape, strict=True)]


def _read(x: Map, readings: Readings) -> Array:
    return map_coordinates(x, _places(readings, x), 1, "nearest")


def _residuals(log_depth: Map, readings: Readings) -> tuple[Array, Array]:
    """And whether each is of a reading, not of padding."""
    valid = readings.depth > 0
    return jnp.where(valid, jnp.log(jnp.where(valid, readings.depth, 1)) - _read(log_depth, readings), 0), valid


def _trust(residual: Array, valid: Array, likeness: Array, wild: Any) -> Array:
    """From 0 for a reading that is `wild` or more from what those around it say, to 1."""
    trust, near = valid / (1 + (residual / 0.8) ** 8), likeness * (1 - jnp.eye(len(valid)))
    for _ in range(2):
        total, weight = near @ (trust * residual), near @ trust
        allowed = wild * (1 + 0.5 / (1 + 5 * weight))  # Few neighbours say less.
        trust = valid / (1 + ((residual - total / (weight + 0.03)) / allowed) ** 12)
    return trust


def _solve(covariance: Array, precision: Array, residual: Array, block: int = 32) -> Array:
    """(covariance + 1 / precision)^-1 residual, by Gauss-Jordan elimination in blocks.

    LAPACK's threads would spin on afterwards, and halve the speed of the next frame's network.
    """

    def eliminate(k: Array, system: Array) -> Array:
        row = system[k] / system[k, k]
        return jnp.where(jnp.arange(block)[:, None] == k, row, system - system[:, k, None] * row)

    root = jnp.sqrt(precision)
    system = jnp.column_stack([root[:, None] * covariance * root + jnp.eye(len(root)), root * residual])
    for start in range(0, len(root), block):
        rows, columns, rest = slice(start, start + block), system[:, :block], system[:, block:]
        inverse = jax.lax.fori_loop(0, block, eliminate, jnp.hstack([columns[rows], jnp.eye(block)]))[:, block:]
        solved = inverse @ rest[rows]
        system = (rest - columns @ solved).at[rows].set(solved)
    return root * system[:, 0]


def _factor(place: Array, nodes: int, step: Any, length: Any) -> tuple[Array, Array]:
    """One axis of a kernel, from each reading to each node of the grid, and to each other reading as it slices that."""
    node = jnp.arange(nodes)
    hats = jnp.maximum(1 - abs(place.clip(0, nodes - 1)[:, None] - node), 0)
    distance = abs(node[:, None] - node) * (2 * step / length)
    to_nodes = hats @ ((1 + distance) * jnp.exp(-distance))  # Matern's, of order 3/2.
    return to_nodes, to_nodes @ hats.T


def _spread(weights: Array, kernel: list[tuple[Array, Array]]) -> Float[Array, "y x z"]:
    (y, _), (x, _), (z, _) = kernel
    return jnp.einsum("ny,nxz->yxz", y, x[:, :, None] * (weights[:, None] * z)[:, None])


def _remaining(count: Array, support: Map, shared: Any, learnt: Any, pull: Any, least: Any) -> Map:
    """The share of the error that is left. What all pixels share falls with the count, and the rest near readings."""
    left = shared / (1 + learnt * count) + (1 - shared) / (1 + pull * jnp.maximum(support, 0))
    return jnp.sqrt(least + (1 - least) * left)


def _detail(log_depth: Map, readings: Readings) -> tuple[Map, Map]:
    """What is left of dense readings' residuals, carried a few pixels along each surface; and how near they are."""
    residual, valid = _residuals(log_depth, readings)
    pixels = tuple((share * side).astype(int) for share, side in zip(readings[:2], log_depth.shape, strict=True))

    def pooled(kept: Array) -> Array:
        return jnp.zeros((*log_depth.shape, 2)).at[pixels].add(jnp.stack([residual * kept, kept], -1))

    def blurred(sums: Array, step: int) -> Array:
        padded = jnp.pad(jnp.dstack([sums, log_depth]), ((step, step), (step, step), (0, 0)))
        height, width = log_depth.shape
        windows = [padded[i : i + height, j : j + width] for i in (0, step, 2 * step) for j in (0, step, 2 * step)]
        weighted = (x[..., :2] * jnp.exp(-10 * abs(x[..., 2:] - log_depth[..., None])) for x in windows)
        return functools.reduce(jnp.add, weighted) / 9

    total, weight = blurred(pooled(valid), 1)[pixels].T
    others = (total - residual / 9) / (weight - 1 / 9 + 1e-3)
    sums = spread = pooled(valid & (jnp.minimum(abs(residual), 2 * abs(residual - others)) < PRIOR.wild))
    for step in (1, 2, 4):
        spread = blurred(spread, step)
        sums += spread * (0.3 / step**2)
    total, weight = sums[..., 0], sums[..., 1]
    return total / (weight + 0.003), weight / (weight + 0.1)


def _halved(x: Map) -> Map:
    x = jnp.pad(x, [(0, side % 2) for side in x.shape], "edge")
    return (x[::2, ::2] + x[::2, 1::2] + x[1::2, ::2] + x[1::2, 1::2]) / 4


def _doubled(x: Map, like: Map) -> Map:
    return jax.image.resize(x, (2 * len(x), 2 * x.shape[1]), "bilinear")[: len(like), : like.shape[1]]
