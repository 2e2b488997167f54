"""Models, parts and losses from outside the package, through the real commands."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import depth_jax
from depth_jax import Predictor, UserError, load_config
from depth_jax.configs import load_plugin
from depth_jax.data import rooms
from depth_jax.models import variable_shapes
from depth_jax.models.files import TrainedModel
from depth_jax.models.tensors import flatten

EXAMPLE = Path(__file__).parents[2] / "examples/own_model.py"
PLUGIN = Path(__file__).with_name("plugin.py")
PHOTO = rooms.render(0)[0]


def settings(**changes):
    small = {"data__size": "32x64", "train__steps": 10, "train__batch_size": 4, "optimizer__warmup_steps": 0}
    return [f"--config.{key.replace('__', '.')}={x}" for key, x in (small | changes).items()]


def in_a_process(*words, status=0):
    env = os.environ | {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
    result = subprocess.run(
        [sys.executable, "-m", "depth_jax", *map(str, words)], capture_output=True, text=True, env=env
    )
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("config", "plugin", "options"),
    [
        ([EXAMPLE], EXAMPLE, {"model__options__width": 4}),
        (["demo", "--plugin", PLUGIN], PLUGIN, {"model__encoder": "strided", "model__encoder_options__width": 4}),
    ],
    ids=["model", "encoder"],
)
def test_every_command_takes_it_in_a_process_of_its_own(config, plugin, options, cli, folder, tmp_path):
    run, plugin, photo = tmp_path / "run", ("--plugin", plugin), folder / "rgb/0001.png"
    train = "train", "--config", *config, "--data", "generated-rooms:24", "--workdir", run
    in_a_process(*train, *settings(**options))
    assert "Resuming from step 10" in in_a_process(*train, *settings(**options, train__steps=60))
    losses = [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert losses[-1] < losses[0]
    tune = "train", "--config", "finetune", "--init", run, "--data", folder, "--workdir", tmp_path / "tuned"
    assert "Fine-tuning" in in_a_process(*tune, *plugin, "--config.train.steps=2")
    assert "d1" in in_a_process("eval", "--model", run, "--data", "generated-rooms:24", *plugin)
    assert "decoder operations" in cli("summary", "--config", *config, *settings(**options)).out
    refusal = in_a_process("predict", photo, "--model", run, "--out", tmp_path, status=1)
    assert "--plugin" in refusal and refusal.count("\n") == 1
    in_a_process("predict", photo, "--model", run, "--out", tmp_path, *plugin)
    in_a_process(
        "export", "--model", run, "--format", "stablehlo", "--size", "120x160", "--out", tmp_path / "x", *plugin
    )
    exported = jax.export.deserialize(bytearray((tmp_path / "x").read_bytes())).call(PHOTO[None])[0]
    np.testing.assert_allclose(exported, np.load(tmp_path / "0001.npy"), rtol=0.02)
    assert b"own_model" not in (stored := (run / "model.safetensors").read_bytes()) and b"plugin" not in stored


def test_a_camera_and_further_maps_go_through_training_prediction_and_every_export(cli, tmp_path, unoptimised):
    import onnxruntime

    run, plugin, names = tmp_path / "run", ("--plugin", PLUGIN), {"model__name": "doubting", "loss__name": "laplace"}
    train = "train", "--config", "demo", "--data", "generated-rooms:12", *plugin
    assert cli(*train, "--workdir", run, *settings(**names)).status == 0
    assert TrainedModel.load(run).variables["params"]["doubt"]["bias"].any()  # Only its own map's loss moves this.
    assert cli(*train, "--workdir", tmp_path / "student", *settings(**names, distill__teacher=run)).status == 0
    predictor = Predictor.load(run)
    near, far = predictor(PHOTO, focal=130), predictor(PHOTO, focal=260)
    view = predictor.view((120, 160), 130)
    np.testing.assert_allclose([near.maps["lens"], far.maps["lens"] / 2], 130 * view.shape[1] / 160, rtol=1e-5)
    assert near.error.shape == predictor(PHOTO, refine=True).error.shape == (120, 160)

    Image.fromarray(PHOTO).save(tmp_path / "room.png")
    save = "predict", tmp_path / "room.png", "--focal", 130, "--save", "error", "--out", tmp_path
    assert cli(*save, "--model", "indoor-tiny").refused("no error map") and cli(*save, "--model", run).status == 0
    np.testing.assert_array_equal(np.load(tmp_path / "room_error.npy"), near.error)
    for kind in ("onnx", "stablehlo", "torch"):
        options = "--format", kind, "--size", "120x160", "--focal", 130, "--out", tmp_path / kind
        assert cli("export", "--model", run, *options).status == 0
    (error,) = onnxruntime.InferenceSession(tmp_path / "onnx").run(["error"], {"image": PHOTO[None]})
    np.testing.assert_allclose(error[0], near.error, rtol=0.02)
    assert cli("parity", "--config", "demo", *settings(**names)).status == 0


@pytest.mark.parametrize("part", ["encoder=strided", "decoder=direct", "upsampler.name=repeat"])
def test_a_part_brings_its_twin_to_parity(cli, monkeypatch, part):
    monkeypatch.setattr("depth_jax.parity.networks._check_training", lambda *_: [])
    result = cli("parity", "--config", "demo", "--plugin", PLUGIN, f"--config.model.{part}", "--cases", "demo")
    assert result.status == 0, result


def test_an_outside_encoder_starts_from_a_file_of_its_own_variables(cli, tmp_path, unoptimised):
    load_plugin(str(PLUGIN))
    shapes = flatten(variable_shapes(load_config("demo", {"model.encoder": "strided"})))
    own = {
        name.replace("/encoder", ""): np.full(x.shape, 0.01, np.float32)
        for name, x in shapes.items()
        if "encoder" in name
    }
    safetensors.numpy.save_file(own, tmp_path / "own.safetensors")
    changes = settings(
        model__encoder="strided", model__pretrained=tmp_path / "own.safetensors", train__freeze="encoder"
    )
    assert (
        cli("train", "--config", "demo", "--data", "generated-rooms:12", "--workdir", tmp_path / "run", *changes).status
        == 0
    )
    assert (
        TrainedModel.load(tmp_path / "run").variables["params"]["encoder"]["down2"]["kernel"] == np.float32(0.01)
    ).all()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model__name": "nobody"}, ["nobody", "cgn", "--plugin"]),
        ({"loss__name": "nobody"}, ["nobody", "silog", "--plugin"]),
        ({"model__options__wdith": 4}, ["wdith", "width"]),
        ({"model__options__width": "wide"}, ["'wide'", "like 16"]),
        ({"loss__options__balanse": 1}, ["balanse", "balance"]),
        ({"model__name": "channelled", "model__options__width": 1}, ["(1, 32, 64, 1)", "(1, 32, 64)"]),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(cli, tmp_path, changes, words):
    command = (
        "train",
        "--config",
        EXAMPLE,
        "--plugin",
        PLUGIN,
        "--data",
        "generated-rooms:12",
        "--workdir",
        tmp_path / "run",
    )
    assert cli(*command, *settings(**changes)).refused(*words) and not (tmp_path / "run").exists()


def test_a_list_among_the_options_becomes_a_tuple():
    load_plugin(str(PLUGIN))
    config = load_config("demo", {"model.name": "channelled"})
    config.model.options.width = [1, 2]
    assert depth_jax.build_model(config).width == (1, 2)


def test_what_needs_a_twin_or_a_missing_plugin_says_so(cli):
    assert cli("parity", "--config", EXAMPLE).refused("twin of 'mine'", "twin=")
    assert cli("summary", "--plugin", "gone.py").refused("gone.py", "neither")
    with pytest.raises(UserError, match="already a model named 'cgn'"):
        depth_jax.register_model("cgn")(lambda: None)


def test_a_config_imports_its_neighbours_and_a_plugin_may_be_a_module(cli, tmp_path, monkeypatch):
    (tmp_path / "my_losses.py").write_text(
        "import depth_jax\nzero = depth_jax.register_loss('zero')(lambda p, t: 0 * p.sum())"
    )
    (tmp_path / "mine.py").write_text("import my_losses\nfrom depth_jax.configs.demo import get_config")
    before = list(sys.path)
    assert load_config(tmp_path / "mine.py", {"loss.options.on": "false"}).loss.options.on is False
    assert "zero" in depth_jax.models.LOSSES and sys.path == before
    monkeypatch.chdir(tmp_path)
    del sys.modules["my_losses"], depth_jax.models.LOSSES["zero"]
    assert cli("summary", "--plugin", "my_losses").status == 0 and "zero" in depth_jax.models.LOSSES
