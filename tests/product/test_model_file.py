import dataclasses
import json
import os
import subprocess
import sys

import chex
import numpy as np
import pytest
import safetensors.numpy

from depth_jax import UserError
from depth_jax.models.files import TrainedModel, shipped_models
from depth_jax.models.tensors import flatten, read_tensors, unflatten


@pytest.fixture(scope="module")
def trained():
    return TrainedModel.load("indoor-tiny")


def test_a_saved_model_loads_unchanged_even_from_transposed_arrays(trained, tmp_path):
    variables = unflatten({name: np.asfortranarray(x) for name, x in flatten(trained.variables).items()})
    dataclasses.replace(trained, variables=variables).save(tmp_path / "model.safetensors")
    loaded = TrainedModel.load(tmp_path)
    chex.assert_trees_all_equal(loaded.variables, trained.variables)
    assert (loaded.config, loaded.framing, loaded.about) == (trained.config, trained.framing, trained.about)


def test_the_shipped_models_are_small_and_state_their_origin():
    assert list(shipped_models()) == ["general-base", "general-tiny", "indoor-base", "indoor-tiny"]
    assert sum(path.stat().st_size for path in shipped_models().values()) < 28e6
    about = {name: json.loads(read_tensors(path)[1]["depth_jax"])["about"] for name, path in shipped_models().items()}
    for name in ("indoor-base", "indoor-tiny"):
        assert about[name]["data"]["frames"] == 795
        assert about[name]["licences"].keys() == {"weights", "backbone", "data"}
        assert about[name]["scores"]["nyu-eigen-filled"]["images"] == 654
    base, tiny, sets = about["general-base"], about["general-tiny"], {"nyu", "others", "streets", "outdoors"}
    assert base["data"]["sets"].keys() == base["licences"]["data"].keys() == sets
    assert tiny["data"]["sets"].keys() == tiny["licences"]["data"].keys() == sets | {"homes"}
    assert base["needs"] == {"train.freeze": ["encoder"], "train.freeze_statistics": 1}
    assert (tiny["needs"], tiny["teacher"]) == ({"train.freeze_statistics": 1}, "general-base")


@pytest.mark.parametrize("name", shipped_models())
def test_a_shipped_model_passes_the_checks_that_loading_it_by_name_skips(hub, name):
    chex.assert_trees_all_equal(*(TrainedModel.load(model).variables for model in (name, shipped_models()[name])))


def test_damaged_foreign_and_newer_files_get_a_message(tmp_path):
    path, (tensors, metadata) = tmp_path / "model.safetensors", read_tensors(shipped_models()["indoor-tiny"])
    newer = {"depth_jax": json.dumps(json.loads(metadata["depth_jax"]) | {"format_version": 3})}
    for content, message in [
        (shipped_models()["indoor-tiny"].read_bytes()[:100_000], "not a readable safetensors file"),
        (safetensors.numpy.save(tensors), "not a depth-jax model file"),
        (safetensors.numpy.save(tensors, newer), "upgrade depth-jax"),
        (safetensors.numpy.save(dict(list(tensors.items())[1:]), metadata), "1 missing"),
    ]:
        path.write_bytes(content)
        with pytest.raises(UserError, match=message):
            TrainedModel.load(path)


@pytest.mark.parametrize(
    "change",
    [
        {"framing": {"size": [10**6, 10**6]}},
        {"framing": {"gains": [float("nan")] * 9}},
        {"framing": {"fx": 0}},
        {"model": {"guides": {"size": [10**6, 10**6]}}},
    ],
)
def test_a_file_with_impossible_settings_is_refused(tmp_path, change):
    tensors, metadata = read_tensors(shipped_models()["indoor-tiny"])
    card = json.loads(metadata["depth_jax"])
    for text in (json.dumps(card | {key: card[key] | value for key, value in change.items()}), "[" * 100_000):
        safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors", {"depth_jax": text})
        with pytest.raises(UserError, match="not a depth-jax model file"):
            TrainedModel.load(tmp_path)


def test_an_unknown_model_lists_the_shipped_ones():
    with pytest.raises(UserError, match="indoor-base, indoor-tiny"):
        TrainedModel.load("indoor-huge")


@pytest.mark.parametrize(("model", "works"), [("indoor-tiny", True), ("indoor-base", False)])
def test_with_no_network_tiny_works_and_base_points_to_it(folder, tmp_path, model, works):
    offline = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "XDG_CACHE_HOME": str(tmp_path),
    }
    command = [
        sys.executable,
        "-m",
        "depth_jax",
        "predict",
        folder / "rgb/0001.png",
        "--model",
        model,
        "--out",
        tmp_path,
    ]
    result = subprocess.run(command, env=offline, capture_output=True, text=True, check=False)
    assert (result.returncode == 0, (tmp_path / "0001.npy").exists()) == (works, works), result.stderr
    if not works:
        assert result.stderr.count("\n") == 1 and "network" in result.stderr and "indoor-tiny" in result.stderr
