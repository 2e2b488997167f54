"""What users stored with an earlier release opens whole. Add to tests/stored when a format changes; never edit it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from depth_jax import Predictor, load_config, train
from depth_jax.data import records, rooms
from depth_jax.models.files import TrainedModel
from depth_jax.models.tensors import flatten

STORED = Path(__file__).parent / "stored"


def test_a_model_file_gives_the_same_metres():
    depth = Predictor.load(STORED / "model-1.safetensors")(rooms.render(5)[0]).depth
    np.testing.assert_allclose(depth[::20, ::20], np.load(STORED / "model-1-depth.npy"), rtol=1e-3)


def test_a_model_file_gives_the_same_error_and_sky():
    result = Predictor.load(STORED / "model-2.safetensors")(rooms.render(5)[0])
    found = [result.map(name)[::20, ::20] for name in ("depth", "error", "sky")]
    np.testing.assert_allclose(found, np.load(STORED / "model-2-maps.npy"), rtol=1e-3)


@pytest.mark.parametrize("workdir", ["workdir-1", "workdir-2"])
def test_a_checkpoint_resumes_from_its_records_to_the_same_model(tmp_path, monkeypatch, workdir):
    for name in (workdir, "records-1"):
        shutil.copytree(STORED / name, tmp_path / name)
    monkeypatch.setattr(records.DepthFrames, "_shard_iterators_per_split", None)  # They must not be made again.
    settings = flatten(json.loads((STORED / workdir / "config.json").read_text())["config"])
    overrides = {key.replace("/", "."): tuple(x) if isinstance(x, list) else x for key, x in settings.items()}
    train(load_config("demo", overrides), tmp_path / workdir, data_dir=tmp_path / "records-1")
    assert json.loads((tmp_path / workdir / "environment.json").read_text())[-1]["from_step"] == 2
    found, expected = (
        flatten(TrainedModel.load(x).variables) for x in (tmp_path / workdir, STORED / f"{workdir}-end.safetensors")
    )
    for name in expected:
        assert found[name] == pytest.approx(expected[name], abs=1e-4)
