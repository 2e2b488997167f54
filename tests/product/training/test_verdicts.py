import pytest

from depth_jax.training.validation import verdict


@pytest.mark.parametrize(
    ("errors", "words"),
    [
        ({"validation": 0.3}, "Training worked"),
        ({"validation": 0.5}, "Training failed"),
        ({"validation": 0.15, "before": 0.3, "rescaled": 0.2}, "helped"),
        ({"validation": 0.2, "before": 0.3, "rescaled": 0.2}, "only its scale corrected"),
        ({"validation": 0.2, "before": 0.2, "rescaled": 0.3}, "kept as it was"),
    ],
)
def test_the_verdict_follows_the_held_out_errors(errors, words):
    assert words in verdict({row: {"rmse_log": x} for row, x in (errors | {"mean_depth_map": 0.4}).items()})
