"""What a run's held-out scores amount to, in words."""

from collections.abc import Mapping

from depth_jax.evaluation import Scores

ROWS = {"before": "before", "rescaled": "before, rescaled", "validation": "model", "mean_depth_map": "mean depth map"}


def has_failed(scores: Mapping[str, Scores]) -> bool:
    return "mean_depth_map" in scores and scores["validation"]["rmse_log"] >= scores["mean_depth_map"]["rmse_log"]


def verdict(scores: Mapping[str, Scores]) -> str:
    if not scores:
        return "No frames were held out, so nothing says how good this model is. `depth-jax eval` scores it."
    if "mean_depth_map" not in scores:
        return "Training finished. Guides have no baseline to be set against."
    errors = {row: values["rmse_log"] for row, values in scores.items()}
    error = errors["validation"]

    def against(row: str) -> str:
        return f"its rmse_log is {error:.3f}, against {errors[row]:.3f}"

    if has_failed(scores):
        return (
            f"Training failed: the model is no better than ignoring the photo; {against('mean_depth_map')}. "
            "Train for longer or on more frames, and check the depth with `depth-jax prepare`."
        )
    if "rescaled" not in scores:
        return f"Training worked: the model beats the mean depth map; {against('mean_depth_map')}."
    start = min("before", "rescaled", key=errors.__getitem__)
    if error < errors[start]:
        return f"Fine-tuning helped: the model beats the starting one, rescaled or not; {against(start)}."
    kept = "with only its scale corrected" if start == "rescaled" else "as it was"
    return f"Fine-tuning did not help: no step beat the starting model, which was kept {kept}. More frames may help."
