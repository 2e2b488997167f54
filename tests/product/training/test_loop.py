"""The real command, on generated rooms."""

import json

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

from depth_jax import Predictor, load_config
from depth_jax.camera import Framing
from depth_jax.cli import main
from depth_jax.data import Example, rooms
from depth_jax.evaluation.calibration import calibrated
from depth_jax.models import register_model
from depth_jax.models.files import TrainedModel

pytestmark = pytest.mark.xdist_group("loop")


def command(path, **changes):
    settings = {"data.size": "64x64", "train.steps": 160, "train.batch_size": 8, "train.log_every": 20}
    settings |= {"train.checkpoint_every": 50} | {key.replace("__", "."): value for key, value in changes.items()}
    overrides = [f"--config.{key}={value}" for key, value in settings.items()]
    return ["train", "--config", "demo", "--data", "generated-rooms:120", "--workdir", str(path), *overrides]


def log(path):
    return [json.loads(line) for line in (path / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    assert main(command(path)) == 0
    return path


def test_a_run_learns_and_leaves_a_model_that_predicts(run):
    scores = TrainedModel.load(run).about["scores"]
    assert scores["validation"]["abs_rel"] < 0.8 * scores["mean_depth_map"]["abs_rel"]
    assert log(run)[-1]["loss"] < 0.7 * log(run)[0]["loss"]
    assert (run / "validation.png").exists()
    pixels, truth = rooms.render(5)
    assert np.median(Predictor.load(run)(pixels).depth / truth) == pytest.approx(1, abs=0.35)


def test_a_folder_with_another_run_or_other_files_is_left_alone(cli, run, tmp_path):
    before = (run / "model.safetensors").read_bytes(), (run / "config.json").read_text()
    assert cli(*command(run, seed=1)).refused("seed was 0, not 1", "--init")
    assert cli(*command(run, train__steps=100)).refused("steps was 160, not 100")
    assert before == ((run / "model.safetensors").read_bytes(), (run / "config.json").read_text())
    assert cli(*command(run, train__log_every=7)).status == 0
    (tmp_path / "metrics.jsonl").write_text("mine")
    assert cli(*command(tmp_path)).refused("not a run's")


def test_a_frozen_encoder_and_a_teacher_are_cached_and_the_decoder_learns_from_them(cli, run, tmp_path, unoptimised):
    settings = {"train__freeze": "encoder", "train__cached_views": 2, "data__aspects": "0,2", "train__steps": 40}
    teaching = {"distill__teacher": run, "distill__weight": 1, "distill__hints": 0.1, "augment__blend": 0.3}
    assert cli(*command(tmp_path, **settings, **teaching)).status == 0
    statistics = TrainedModel.load(tmp_path).variables["batch_stats"]
    assert not statistics["encoder"]["stem"]["mean"].any() and statistics["decoder"]["tail"]["project"]["mean"].any()
    assert log(tmp_path)[-1]["loss"] < log(tmp_path)[0]["loss"]
    assert not (tmp_path / "views").exists()
    assert TrainedModel.load(tmp_path).framing.gains[6] != 1  # It trained on two shapes.


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"data__size": "100x100"}, ["data.size", "32"]),
        ({"train__stpes": 1}, ["train.stpes"]),
        ({"model__encoder": "vgg"}, ["vgg", "mobilenet_v2"]),
        ({"optimizer__name": "lion"}, ["lion", "adamw"]),
        ({"train__freeze": "encodr"}, ["encodr", "decoder/tail"]),
        ({"train__accumulate": 3}, ["train.batch_size", "multiple of 3"]),
        ({"model__pretrained": "hub"}, ["no pretrained weights"]),
        ({"model__encoder": "mobilenet_v2", "model__pretrained": "gone.safetensors"}, ["gone.safetensors"]),
        ({"distill__teacher": "nobody"}, ["nobody"]),
    ],
)
def test_a_bad_setting_gets_one_line_and_leaves_nothing(cli, tmp_path, changes, words):
    assert cli(*command(tmp_path / "run", **changes)).refused(*words)
    assert not (tmp_path / "run").exists()


def test_bad_data_gets_one_line(cli, folder, tmp_path):
    def train(data, *args):
        return cli("train", "--config", "demo", "--workdir", tmp_path / "run", "--data", data, *args)

    assert train(tmp_path / "gone").refused("does not exist")
    assert train(tmp_path).refused("no known layout")
    assert train(folder, "--depth-scale", 1).refused("--depth-scale")
    (folder / "rgb/0002.png").write_bytes((folder / "rgb/0002.png").read_bytes()[:2000])
    assert train(folder).refused("0002.png", "not a readable image")
    assert not (tmp_path / "run").exists()


def test_calibration_removes_a_known_bias_of_each_shape():
    @register_model("biased")
    class Biased(nn.Module):
        def __call__(self, image, *, train):
            return jnp.full(image.shape[:3], 3 * (image.shape[2] / image.shape[1]) ** 0.2)

    framing = Framing.of(rooms.CAMERA, rooms.SIZE, (384, 512), (1.0, 1.0))
    trained = TrainedModel(load_config("demo", {"model.name": "biased"}).model, {}, framing, 10.0)
    wall = Example("wall", rooms.render(0)[0], np.full(rooms.SIZE, 2, np.float32), rooms.CAMERA)
    overall, each = (calibrated(trained, [wall], each_shape=x).framing for x in (False, True))
    assert overall.gains == pytest.approx([2 / (3 * (4 / 3) ** 0.2)] * 9)
    for height, width in map(framing.shape, range(-4, 5)):
        area = (height * width / (384 * 512)) ** 0.5  # Rounding its sides changes the input's focal length too.
        assert each.gain((height, width)) * area * 3 * (width / height) ** 0.2 == pytest.approx(2, rel=0.02)
