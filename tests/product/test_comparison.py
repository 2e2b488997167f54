"""Several models side by side, and the papers' tables."""

import json

import numpy as np
import pytest

from depth_jax import load_config
from depth_jax.configs import changed
from depth_jax.configs.checks import check_config
from depth_jax.data import rooms
from depth_jax.evaluation.comparison import set_against_first
from depth_jax.evaluation.metrics import STANDARD
from depth_jax.reproduction.tables import TABLES


def run(values, scenes):
    each = [
        dict.fromkeys(STANDARD, x) | {"name": str(i), "scene": f"s{scene}", "pixels": 1, "bias": 0.0}
        for i, (x, scene) in enumerate(zip(values, scenes, strict=True))
    ]
    return dict.fromkeys(STANDARD, np.mean(values)) | {"protocol": "whole-frame", "each": each}


def test_an_interval_is_paired_and_counts_scenes_and_seeds_rather_than_frames():
    rng, scenes = np.random.default_rng(0), np.repeat(np.arange(40), 5)
    hardness, gap = rng.normal(0, 10, 40)[scenes], rng.normal(0.5, 1, 40)
    first = run(hardness, scenes)
    table = set_against_first({"a": [first], "b": [run(hardness + gap[scenes], scenes)]})
    half = 1.96 * gap.std() / np.sqrt(40)  # By frames it would be 0.45 of this, and unpaired, 14 times.
    assert "difference" not in table["a"] and table["b"]["difference"]["d1"] == pytest.approx(gap.mean())
    assert table["b"]["interval"]["d1"] == pytest.approx([gap.mean() - half, gap.mean() + half], abs=0.15 * half)
    seeds = set_against_first({"a": [first], "b": [run(hardness + luck, scenes) for luck in (-1, 1)]})
    assert seeds["b"]["interval"]["rmse"] == pytest.approx([-1, 1])
    assert "interval" not in set_against_first({name: [run([1.0, 2.0], [0, 1])] for name in "ab"})["b"]


def test_eval_sets_several_against_the_first(cli, folder, tmp_path):
    for name, factor in (("near", 1.1), ("far", 1.3)):
        (tmp_path / name).mkdir()
        for seed in range(6):
            np.save(tmp_path / name / f"{seed + 1:04d}.npy", factor * rooms.render(seed)[1])
    command = "eval", "--data", folder, "--predictions", tmp_path / "near"
    result = cli(*command, tmp_path / "far", "--json", tmp_path / "both.json")
    far = json.loads((tmp_path / "both.json").read_text())[str(tmp_path / "far")]
    assert far["difference"]["d1"] == -1 and far["interval"]["abs_rel"] == pytest.approx([0.2, 0.2], abs=2e-3)
    assert "-1.000" in result.out and "resampling the 6 scenes" in result.out
    assert cli(*command, "--predictions", tmp_path / "near").refused("each once")


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_every_row_has_a_config_at_both_scales(table):
    for row, figures in table.rows.items():
        check_config(changed(load_config(f"{table.config}:{row}"), table.short))
        assert len(figures) <= len(table.columns)


def test_reproduce_trains_resumes_and_prints_the_papers_figures(cli, tmp_path, unoptimised):
    settings = {"model.encoder": "mobilenet_mini", "model.pretrained": "none", "data.size": "32x32"}
    settings |= {"train.steps": 2, "train.batch_size": 2, "data.validation": 0}
    command = ["reproduce", "cgn5", "--data", "generated-rooms:30", "--workdir", tmp_path, "--short"]
    command += ["--rows", "csr", "bilinear", *(f"--config.{key}={value}" for key, value in settings.items())]
    assert cli(*command).refused("nyu-fastdepth", "whole-frame") and not list(tmp_path.iterdir())
    assert cli(*command, "--rows", "nearest").refused("nearest", "spc_seq")
    result = cli(*command, "--protocol", "whole-frame")
    table = json.loads((tmp_path / "cgn5.json").read_text())
    assert result.status == 0 and "0.777" in result.out and "difference" in result.out
    assert table["bilinear"]["difference"]["rmse"] == pytest.approx(table["bilinear"]["rmse"] - table["csr"]["rmse"])
    assert table["bilinear"]["decoder_operations"] < table["csr"]["decoder_operations"] and table["csr"]["decoder_ms"]
    log = (tmp_path / "cgn5/csr-0/metrics.jsonl").read_text()
    assert cli(*command, "--protocol", "whole-frame").status == 0
    assert (tmp_path / "cgn5/csr-0/metrics.jsonl").read_text() == log
    assert json.loads((tmp_path / "cgn5.json").read_text())["csr"]["rmse"] == table["csr"]["rmse"]
