import functools

import chex
import jax
import numpy as np
import pytest

from bgrid_jax import slice_grid, splat

LEVELS = np.array([[16, 48, 80, 176, 128, 255]], np.float32)
STEPS = {"spatial_step": 2, "range_step": 64}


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


@pytest.mark.parametrize("mode", ["nearest", "trilinear"])
def test_mass_is_kept_and_slice_is_the_transpose(mode):
    rng = np.random.default_rng(0)
    values, guide, grid = rng.random((7, 10, 2)), rng.random((7, 10)), rng.random((2, 3, 32, 2))
    splatted = splat(values, guide, mode=mode)
    np.testing.assert_allclose(splatted.sum(), values.sum(), rtol=1e-5)
    np.testing.assert_allclose(np.vdot(splatted, grid), np.vdot(values, slice_grid(grid, guide, mode=mode)), rtol=1e-5)


def test_every_8_bit_level_lands_in_the_cell_that_integers_give():
    levels = np.arange(256)
    grids = jax.vmap(splat)(np.ones((256, 1, 1, 1)), np.float32(levels / 255)[:, None, None])
    np.testing.assert_array_equal(grids.reshape(256, 32).argmax(1), np.minimum((levels + 4) // 8, 31))
