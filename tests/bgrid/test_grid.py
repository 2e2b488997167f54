import functools
import itertools

import chex
import jax
import numpy as np
import pytest

from bgrid_jax import slice_grid, splat

LEVELS = np.array([[16, 48, 80, 176, 128, 255]], np.float32)
STEPS = {"spatial_step": 2, "range_step": 64}
RNG = np.random.default_rng(0)
GUIDES = {"random": RNG.integers(0, 256, (7, 10)), "black": np.zeros((7, 10)), "white": np.full((7, 10), 255)}
SHAPE = (2, 3, 32)

modes = pytest.mark.parametrize("mode", ["nearest", "trilinear"])
guides = pytest.mark.parametrize("levels", GUIDES.values(), ids=GUIDES)


def positions(levels):
    return np.minimum(np.dstack([*np.indices(levels.shape) / 4, levels / 8]), np.array(SHAPE) - 1)


def loop_weights(levels, mode):
    """Every pixel's weight on every cell."""
    weights = np.zeros((*levels.shape, *SHAPE))
    for pixel in np.ndindex(levels.shape):
        t = positions(levels)[pixel]
        if mode == "nearest":
            weights[*pixel, *np.floor(t + 0.5).astype(int)] = 1
            continue
        for far in itertools.product((0, 1), repeat=3):
            cell = np.minimum(np.floor(t).astype(int) + far, np.array(SHAPE) - 1)
            weights[*pixel, *cell] += np.prod(np.where(far, t % 1, 1 - t % 1))
    return weights


def round_trips(levels, **steps):
    """The nearest slice of the cells' means, and the ratio of the trilinear slices of their sums and counts."""
    grid = splat(np.dstack([levels, levels**0]), levels / 255, **steps)
    total, count = np.moveaxis(slice_grid(grid, levels / 255, **steps), -1, 0)
    assert count.min() >= 1 / 8 - 1e-5
    means = grid[..., :1] / np.maximum(grid[..., 1:], 1)
    return slice_grid(means, levels / 255, mode="nearest", **steps)[..., 0], total / count, means


class WorkedExampleTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_splat_sums_and_counts(self):
        grid = self.variant(functools.partial(splat, **STEPS))(np.stack([LEVELS, LEVELS**0], -1), LEVELS / 255)
        expected = np.zeros((1, 3, 4, 2))
        expected[0, [0, 1, 2, 2], [0, 1, 2, 3]] = [[16, 1], [128, 2], [128, 1], [431, 2]]
        np.testing.assert_array_equal(grid, expected)

    @chex.variants(with_jit=True, without_jit=True)
    def test_slice_reproduces_an_affine_grid(self):
        grid = (10.0 * np.arange(3)[:, None] + np.arange(4))[None, ..., None]
        sliced = self.variant(functools.partial(slice_grid, **STEPS))(grid, LEVELS / 255)
        np.testing.assert_allclose(sliced.ravel(), [0.25, 5.75, 11.25, 17.75, 22, 23], rtol=1e-5)

    def test_the_three_round_trips(self):
        nearest, ratio, means = round_trips(LEVELS, **STEPS)
        np.testing.assert_allclose(nearest[0], [16, 64, 64, 215.5, 128, 215.5])
        np.testing.assert_allclose(ratio[0], [16, 57.143, 64, 203, 128, 215.5], rtol=1e-5)
        dragged = slice_grid(means, LEVELS / 255, **STEPS).ravel()
        np.testing.assert_allclose(dragged, [12, 26, 48, 96.8125, 128, 215.5], rtol=1e-5)


@modes
@guides
def test_both_match_a_loop_keep_mass_and_are_each_others_transpose(levels, mode):
    values, grid, weights = RNG.random((7, 10, 2)), RNG.random((*SHAPE, 2)), loop_weights(levels, mode)
    splatted, sliced = splat(values, levels / 255, mode=mode), slice_grid(grid, levels / 255, mode=mode)
    np.testing.assert_allclose(splatted, np.einsum("hwyxz,hwc->yxzc", weights, values), atol=2e-5)
    np.testing.assert_allclose(sliced, np.einsum("hwyxz,yxzc->hwc", weights, grid), atol=1e-5)
    np.testing.assert_allclose(splatted.sum(), values.sum(), rtol=1e-5)
    np.testing.assert_allclose(slice_grid(grid**0, levels / 255, mode=mode), 1, rtol=1e-6)
    np.testing.assert_allclose(np.vdot(splatted, grid), np.vdot(values, sliced), rtol=1e-5)


@guides
def test_a_round_trip_stays_within_its_bounds(levels):
    nearest, ratio, _ = round_trips(levels)
    assert (np.abs(nearest - levels) < np.where(levels >= 244, 12, 8)).all() and np.abs(ratio - levels).max() < 16


@guides
def test_slicing_has_linear_precision(levels):
    cotangent = np.array([3.0, -2.0, 0.5])
    grid = np.einsum("ayxz,a->yxz", np.indices(SHAPE), cotangent)[..., None] + 7
    np.testing.assert_allclose(slice_grid(grid, levels / 255)[..., 0], positions(levels) @ cotangent + 7, atol=1e-5)


def test_regions_two_steps_apart_do_not_mix():
    levels = np.where(RNG.random((7, 10)) < 0.5, 101.0, 117.0)
    for trip in round_trips(levels)[:2]:
        np.testing.assert_allclose(trip, levels, rtol=1e-5)


@modes
def test_gradients(mode):
    levels = np.append(8 * RNG.integers(0, 30, (7, 9)) + 3.0, np.full((7, 1), 253.0), axis=1)  # The last is clamped.
    values, grid = RNG.random((7, 10, 1)), RNG.random((*SHAPE, 1)) * (RNG.random((*SHAPE, 1)) < 0.3)
    product = jax.grad(lambda v, a, g: jax.numpy.vdot(v, slice_grid(a, g, mode=mode)), (1, 2))
    in_grid, in_guide = product(values, grid, levels / 255)
    np.testing.assert_allclose(in_grid, splat(values, levels / 255, mode=mode), atol=1e-6)
    in_values = jax.grad(lambda v: jax.numpy.vdot(splat(v, levels / 255, mode=mode), grid))(values)
    np.testing.assert_allclose(in_values, slice_grid(grid, levels / 255, mode=mode), atol=1e-6)
    step = loop_weights(levels + 0.25, mode) - loop_weights(levels - 0.25, mode)
    np.testing.assert_allclose(in_guide, 510 * np.einsum("hwyxz,yxzc,hwc->hw", step, grid, values), atol=1e-4)
    assert in_guide.any() == (mode == "trilinear")


def test_every_8_bit_level_lands_in_the_cell_that_integers_give():
    levels = np.arange(256)
    grids = jax.vmap(splat)(np.ones((256, 1, 1, 1)), np.float32(levels / 255)[:, None, None])
    np.testing.assert_array_equal(grids.reshape(256, 32).argmax(1), np.minimum((levels + 4) // 8, 31))
