import functools

import chex
import jax
import numpy as np
import pytest

from cgn_jax import CSR, csr
from cgn_jax.blocks import shuffle

XH = np.array([[[0, 1], [-1, 0.5]]], np.float32)
XV = np.array([[[0, -1], [0.5, 1]]], np.float32)


class CsrTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_worked_example_with_nearest_stretch(self):
        out = self.variant(functools.partial(csr, factor=2))(XH, XV)
        np.testing.assert_allclose(out[..., 0], [[1, 2.7183, 0.6065, 2.7183], [0.3679, 1, 1, 2.7183]], atol=1e-4)

    @chex.variants(with_jit=True, without_jit=True)
    def test_worked_example_with_linear_stretch(self):
        out = self.variant(functools.partial(csr, factor=2, stretch="linear"))(XH, XV)
        np.testing.assert_allclose(out[..., 0], [[1, 2.7183, 0.6065, 2.7183], [0.3679, 2.7183, 1, 2.7183]], atol=1e-4)

    @chex.variants(with_jit=True, without_jit=True)
    def test_channel_order(self):
        xh = -np.arange(4.0).reshape(1, 1, 4)
        sums = np.log(self.variant(functools.partial(csr, factor=2))(xh, xh / 4))
        np.testing.assert_allclose(sums[..., 0], [[0, -1], [-0.25, -1.25]], atol=1e-6)
        np.testing.assert_allclose(sums[..., 1], [[-2.5, -3.5], [-2.75, -3.75]], atol=1e-6)

    @chex.variants(with_jit=True, without_jit=True)
    def test_matches_the_index_formula_under_any_batch_axes(self):
        xh, xv = np.random.default_rng(0).normal(size=(2, 2, 3, 2, 5, 12))
        out = np.asarray(self.variant(functools.partial(csr, factor=4))(xh, xv))
        chex.assert_shape(out, (2, 3, 8, 20, 3))
        for r, c, a, b, i in np.ndindex(2, 5, 4, 4, 3):
            expected = np.exp(np.minimum(xh[..., r, c, 4 * i + b] + xv[..., r, c, 4 * i + a], 1))
            np.testing.assert_allclose(out[..., 4 * r + a, 4 * c + b, i], expected, rtol=1e-5)

    @chex.variants(with_jit=True, without_jit=True)
    def test_module_enlarges_eightfold_with_table_1s_parameters(self):
        x = jax.random.normal(jax.random.key(0), (1, 2, 3, 96))
        out, variables = self.variant(functools.partial(CSR().init_with_output, train=False))(jax.random.key(1), x)
        chex.assert_shape(out, (1, 16, 24, 16))
        assert 0 < out.min() <= out.max() <= np.e + 1e-6
        assert sum(x.size for x in jax.tree.leaves(variables["params"])) == 130_048


def test_an_uncapped_patch_has_rank_one():
    xh, xv = -np.random.default_rng(0).random((2, 1, 1, 8))
    assert np.linalg.matrix_rank(csr(xh, xv)[..., 0], tol=1e-5) == 1


def test_no_gradient_passes_the_cap():
    cotangent = jax.grad(lambda x: csr(x, x, factor=1).sum())(np.array([[[0.6], [0.0]]]))
    np.testing.assert_allclose(cotangent.ravel(), [0, 2])


def test_channels_that_the_factor_does_not_divide_are_refused():
    with pytest.raises(ValueError, match="12 channels"):
        csr(np.zeros((1, 1, 12)), np.zeros((1, 1, 12)))


def test_shuffle_uses_pytorchs_order():
    out = shuffle(np.arange(8).reshape(1, 1, 1, 8), 2)[0]
    np.testing.assert_array_equal(out.transpose(2, 0, 1), [[[0, 1], [2, 3]], [[4, 5], [6, 7]]])
