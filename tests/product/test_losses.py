import functools

import chex
import jax
import numpy as np
import pytest
from skimage.metrics import structural_similarity

from depth_jax.evaluation.metrics import depth_metrics
from depth_jax.training import losses

LOSSES = [functools.partial(losses.l1_ssim, max_depth=10.0), losses.log_gradient]


def depths(holes=0.3):
    rng = np.random.default_rng(0)
    prediction, target = rng.uniform(0.5, 10, (2, 3, 18, 25)).astype(np.float32)
    return prediction, target * (rng.random(target.shape) >= holes)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("holes", [0.3, 1.0])
def test_a_perfect_prediction_and_an_empty_batch_cost_nothing(loss, holes):
    target = depths(holes)[1]
    value, cotangent = jax.jit(jax.value_and_grad(loss))(target, target)
    assert abs(value) < 1e-5
    assert np.isfinite(cotangent).all()


@pytest.mark.parametrize("loss", LOSSES)
def test_what_is_predicted_in_holes_does_not_count(loss):
    prediction, target = depths()
    value, cotangent = jax.jit(jax.value_and_grad(loss))(prediction, target)
    assert value > 0.1 and value == jax.jit(jax.value_and_grad(loss))(np.where(target > 0, prediction, 0), target)[0]
    assert not cotangent[target == 0].any()


def test_ssim_is_scikit_images_away_from_the_border():
    x, y = depths(holes=0)
    _, expected = structural_similarity(
        x[0], y[0], gaussian_weights=True, use_sample_covariance=False, data_range=10, full=True
    )
    actual = losses.ssim(x, y, valid=y > 0, data_range=10)[0]
    np.testing.assert_allclose(actual[5:-5, 5:-5], expected[5:-5, 5:-5], atol=1e-5)


class MetricsTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_closed_forms_over_each_images_own_pixels(self):
        truth = np.array([[[2.0, 2.0, 0.0]], [[4.0, 0.0, 0.0]], [[0.0, 0.0, 0.0]]])
        prediction = np.array([[[2.0, 3.0, 9.0]], [[5.0, 9.0, 9.0]], [[1.0, 1.0, 1.0]]])
        scores = self.variant(depth_metrics)(prediction, truth, valid=truth > 0)
        expected = {
            "d1": [0.5, 0],  # Exactly 1.25 is out.
            "d2": [1, 1],
            "abs_rel": [0.25, 0.25],
            "sq_rel": [0.25, 0.25],
            "rmse": [0.5**0.5, 1],
            "mae": [0.5, 1],
            "silog": [50 * np.log(1.5), 0],
            "log10": [np.log10(1.5) / 2, np.log10(1.25)],
        }
        for name, values in expected.items():
            np.testing.assert_allclose(scores[name], [*values, np.nan], atol=1e-5, err_msg=name)
