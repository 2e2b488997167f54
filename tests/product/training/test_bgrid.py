"""The bilateral-grid models through the real commands, at a size that compiles quickly."""

import functools
import json

import chex
import jax
import numpy as np
import pytest
from PIL import Image

from depth_jax import Predictor, build_model, load_config
from depth_jax.camera import Framing
from depth_jax.models import guides, variable_shapes
from depth_jax.models.files import TrainedModel
from depth_jax.models.pretrained import fit_pretrained
from depth_jax.models.tensors import flatten, unflatten
from depth_jax.parity.samples import random_tensors, sample_batch
from depth_jax.training.task import Task

pytestmark = pytest.mark.usefixtures("unoptimised")

SMALL = {
    "model.encoder": "mobilenet_mini",
    "model.pretrained": "none",
    "model.guides.encoder": "mobilenet_mini",
    "model.guides.size": "48x64",
    "model.grid.widths": "4",
    "model.grid.range_step": 128,
    "data.size": "32x64",
    "data.validation": 0,
    "optimizer.learning_rate": 2e-3,
    "stages.guides": "",
    "stages.guides_steps": 20,
    "train.steps": 20,
    "train.log_every": 5,
}


def command(variant, folder, workdir, **changes):
    overrides = [f"--config.{key.replace('__', '.')}={value}" for key, value in (SMALL | changes).items()]
    return "train", "--config", f"bgrid_nyu:{variant}", "--data", folder, "--workdir", workdir, *overrides


def add_maps(folder, kind):
    (folder / kind).mkdir()
    for path in (folder / "depth").iterdir():
        Image.fromarray(np.uint8(np.asarray(Image.open(path)) // 1000)).save(folder / kind / path.name)


def falls(workdir):
    losses = [json.loads(line)["loss"] for line in (workdir / "metrics.jsonl").read_text().splitlines()]
    return losses[-1] < losses[0]


def test_one_command_trains_the_missing_stages_and_the_model_needs_only_a_photo(cli, folder, tmp_path):
    run = tmp_path / "run"
    assert cli(*command("full", folder, run)).refused("labels/0001.png")
    add_maps(folder, "labels")
    assert cli(*command("full", folder, run)).status == 0
    assert falls(run) and falls(run / "stages/geometry") and falls(run / "stages/guide_net")
    variables = TrainedModel.load(run).variables
    for part in ("geometry", "guide_net"):  # Both stayed frozen, statistics included.
        stage = TrainedModel.load(run / "stages" / part).variables
        chex.assert_trees_all_equal({name: x[part] for name, x in variables.items()}, stage)
    assert cli("predict", folder / "rgb/0001.png", "--model", run, "--out", tmp_path).status == 0
    assert np.load(tmp_path / "0001.npy").shape == (120, 160)
    assert cli("predict", folder / "rgb", "--model", run, "--out", tmp_path, "--guides", folder).refused("Leave out")
    assert cli("predict", folder / "rgb", "--model", run / "stages/guide_net", "--out", tmp_path).refused("not depth")
    other = {"stages__geometry": run / "stages/geometry", "model.grid.spatial_step": 2}
    assert cli(*command("full", folder, tmp_path / "other", **other)).refused("spatial_step=4")


def test_a_joint_geometry_network_goes_on_learning_with_a_loss_of_its_own():
    def measure(joint):
        changes = {"stages.joint": joint, "model.inputs": ("geometry",)}
        config = load_config("bgrid_nyu:full", {key: str(x) for key, x in SMALL.items()} | changes)
        task = Task(config, build_model(config, path="plain"), Framing((32, 64), 1.0, 1.0, 1.0, False), 10.0)
        tensors, (images, depths) = random_tensors(flatten(variable_shapes(config))), sample_batch(2, (32, 64))
        tensors["params/head/kernel"] *= 0  # The fused depth then ignores the geometry.
        loss, _ = jax.jit(task.loss)(tensors, {"image": images, "depth": depths}, jax.random.key(0))
        coarse = {name.replace("/geometry", ""): x for name, x in tensors.items() if "/geometry/" in name}
        coarse, _ = jax.jit(functools.partial(task.model.geometry.apply, train=True, mutable=True))(
            unflatten(coarse), images
        )
        trainable = jax.eval_shape(task.initial_state, jax.random.key(0), {}).trainable
        return loss, np.square((coarse - depths)[depths > 0] / 10).mean(), any("geometry" in name for name in trainable)

    (apart, _, learns_apart), (joint, own, learns) = map(measure, (False, True))
    assert (learns_apart, learns) == (False, True) and joint - apart == pytest.approx(own, rel=1e-3)


def test_guides_from_files_are_required_and_used(cli, folder, tmp_path):
    train = command("rgb_seg_edge", folder, tmp_path / "run", model__guides__source="files", **{"train.steps": 2})
    add_maps(folder, "labels")
    assert cli(*train).refused("edges/0001.png")  # True labels alone are never taken for guides.
    add_maps(folder, "edges")
    assert cli(*train).status == 0
    predict = "predict", folder / "rgb", "--model", tmp_path / "run", "--out", tmp_path / "out"
    assert cli(*predict).refused("--guides")
    assert cli(*predict, "--guides", folder).status == 0
    assert cli("eval", "--model", tmp_path / "run", "--data", folder, "--split", "train", "--flip").status == 0
    blank = dict.fromkeys(("labels", "edges"), np.zeros((120, 160), np.uint8))
    depth = Predictor.load(tmp_path / "run")(folder / "rgb/0001.png", guides=blank).depth
    assert np.abs(depth - np.load(tmp_path / "out/0001.npy")).max() > 1e-3


def test_a_stem_for_five_maps_repeats_the_pretrained_colours():
    name, expected = "params/encoder/stem/kernel", flatten(variable_shapes(load_config("labeled:bgrid")))
    stem = fit_pretrained({name: np.broadcast_to(np.float32([[5], [10], [15]]), (7, 7, 3, 64))}, expected)[name]
    np.testing.assert_allclose(stem[0, 0, :, 0], [3, 6, 9, 3, 6], rtol=1e-6)


def test_thin_unlabelled_strips_join_a_neighbour_and_wide_ones_stay(tmp_path):
    row = np.repeat(np.uint8([3, 0, 7, 40]), [100, 2, 118, 100])
    Image.fromarray(np.tile(row, (240, 1))).save(tmp_path / "labels.png")
    labels = guides.read_targets({"labels": tmp_path / "labels.png"})["labels"]
    np.testing.assert_array_equal(labels[50], np.repeat([3, 7, 0], [101, 119, 100]))
    assert np.flatnonzero(guides.boundaries(labels)[50]).tolist() == [100, 219]


def test_the_shipped_guidenet_keeps_its_accuracy(real_data, hub):
    from depth_jax.data import open_dataset

    folder = real_data / "nyu-labeled"
    frames = [
        f.with_maps(folder, ("labels",), guides.read_targets).decode() for f in open_dataset(folder).split("test")[::16]
    ]
    scores, _ = guides.score(TrainedModel.load(guides.SHIPPED_HEAD), frames)
    assert scores["pixel_accuracy"] > 0.52 and scores["edge_precision"] == pytest.approx(0.21, abs=0.03)
