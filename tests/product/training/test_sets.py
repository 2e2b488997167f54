import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from depth_jax import Predictor, UserError, load_config, train
from depth_jax.data import augment, rooms, sky
from depth_jax.data.batches import Table, batches
from depth_jax.models import TrainedModel, flatten
from depth_jax.training import losses
from depth_jax.training.run import prepare_run

SMALL = {"data.size": (32, 64), "train.steps": 4, "train.batch_size": 4, "model.maps": ("error", "sky")}


@pytest.fixture
def mixed(folder, tmp_path):
    """Generated rooms, an own folder with holes, and photos of which one has a mask of its sky."""
    for name in ("photos", "sky"):
        (tmp_path / name).mkdir()
    for seed in range(3):
        Image.fromarray(rooms.render(50 + seed)[0][:, : 160 - 30 * seed]).save(tmp_path / f"photos/{seed}.jpg")
    Image.fromarray(np.arange(120)[:, None] < np.full(160, 30)).save(tmp_path / "sky/0.png")
    depth = np.array(Image.open(folder / "depth/0001.png"))
    Image.fromarray(depth * (np.arange(160) < 80)[None].astype(np.uint16)).save(folder / "depth/0001.png")
    (folder / "frames.csv").write_text(
        "name,scene\n" + "".join(f"000{n},{'aab'[n % 3]}{n // 4}\n" for n in range(1, 7))
    )
    return SMALL | {
        "data.path": str(tmp_path),
        "data.sky": str(tmp_path / "sky"),
        "data.sets.rooms.path": "generated-rooms:12",
        "data.sets.rooms.weight": "3",
        "data.sets.frames.hold_out": "b*",
        "data.sets.frames.terms": "mine",
        "data.sets.photos.weight": "2",
        "distill.teacher": "indoor-tiny",
        "distill.once": True,
    }


def test_each_set_has_its_share_and_a_teacher_fills_what_has_no_truth(mixed, folder):
    run = prepare_run(load_config("demo", mixed), None)
    assert [(part.split.name, len(part.records), len(part.held_out)) for part in run.sets] == [
        ("rooms", 9, 1),
        ("frames", 4, 2),
        ("photos", 3, 0),
    ]
    weights = run.weights(run.task.framing.size)
    assert weights[:9].sum() / weights[9:13].sum() == pytest.approx(3, rel=0.02)
    assert weights[13] > weights[15]  # The narrow photo fills less of a wide view.
    photo, holed = run.sets[2].split.frames[0].decode(), run.sets[1].split.frames[0].decode()
    assert ((photo.maps["sky"] == sky.SKY) == (photo.depth == 0)).all()
    assert (photo.depth == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert np.median(photo.depth[-10:]) == pytest.approx(
        np.median(Predictor.load("indoor-tiny")(photo.image).depth[-30:]), rel=0.15
    )
    truth = np.asarray(Image.fromarray(rooms.render(0)[1]).resize(holed.depth.shape[::-1], Image.Resampling.NEAREST))
    half = truth.shape[1] // 2
    assert holed.depth.all() and np.allclose(holed.depth[:, : half - 1], truth[:, : half - 1], atol=1e-3)


def test_a_run_on_several_sets_reports_each_and_records_their_terms(cli, mixed, tmp_path, unoptimised):
    settings = mixed | {
        "train.freeze_statistics": 0.5,
        "train.checkpoint_every": 1,
        "augment.veil": 0.2,
        "augment.occlusion": 0.5,
    }
    scores = train(load_config("demo", settings), tmp_path / "run")
    each = scores["validation"]["sets"]
    assert scores["validation"]["d1"] == pytest.approx((each["rooms"]["d1"] + each["frames"]["d1"]) / 2)
    trained = TrainedModel.load(tmp_path / "run")
    assert (trained.about["teacher"], trained.about["licences"]["data"]["frames"]) == ("indoor-tiny", "mine")
    assert set(trained.framing.gains) == {1.0}
    results = [
        (Predictor(trained)(x.image, camera=x.camera), x.depth)
        for part in prepare_run(load_config("demo", settings), None).sets
        for x in part.held_out
    ]
    real = np.mean([np.abs(np.log(result.depth / truth)).mean() for result, truth in results])
    assert np.mean([result.error.mean() for result, _ in results]) == pytest.approx(real, rel=0.25)

    tuning = {"init": str(tmp_path / "run"), "data.path": "generated-rooms:6", "train.steps": 2, "data.validation": 0.0}
    train(load_config("finetune", tuning), tmp_path / "tuned")
    before, after = flatten(trained.variables), flatten(TrainedModel.load(tmp_path / "tuned").variables)
    assert json.loads((tmp_path / "tuned/config.json").read_text())["config"]["train"]["freeze_statistics"] == 1
    moved = {name.rpartition("/")[2] for name in before if (before[name] != after[name]).any()}
    assert moved == {"kernel", "scale", "bias"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data.sets.frames.wieght": "1"}, "choose from"),
        ({"data.sets.frames.weight": "-1"}, "above 0"),
        ({"data.sets.frames.hold_out": "attic"}, "match some"),
        ({"data.sets.photos.frames": "street*"}, "matches no frame"),
        ({"distill.teacher": "", "data.sky": ""}, "no depth"),
        ({"data.sky": "nowhere"}, "not a folder"),
    ],
)
def test_a_mistaken_set_is_named(mixed, change, cause):
    with pytest.raises(UserError, match=cause):
        prepare_run(load_config("demo", mixed | change), None)


@pytest.mark.parametrize("seed", range(3))
def test_weighted_batches_keep_to_their_weights_from_any_start(seed):
    weights, table = np.random.default_rng(seed).random(20), Table(20, lambda index: index)
    whole, later = (batches(table, 8, seed=seed, start=start, weights=weights) for start in (0, 30))
    drawn = np.array([next(whole) for _ in range(50)])
    assert (next(later) == drawn[30]).all()
    np.testing.assert_allclose(np.bincount(drawn.ravel(), minlength=20), 400 * weights / weights.sum(), atol=3)


def test_the_error_loss_is_least_at_the_mean_error_and_the_sky_loss_skips_the_unknown():
    target = jnp.array([[[1.0, 1.0, 0.0]]])
    prediction = jnp.exp(jnp.array([[[0.1, -0.3, 5.0]]]))
    assert jax.grad(lambda size: losses.error_loss(size * jnp.ones((1, 1, 3)), prediction, target))(
        0.2
    ) == pytest.approx(0, abs=1e-4)
    labels, probability = (
        jnp.array([[[sky.UNKNOWN, sky.SKY, sky.SKY, sky.UNKNOWN]]]),
        jnp.array([[[0.5, 0.75, 0.5, 0.99]]]),
    )
    loss = losses.sky_loss(probability, labels, jnp.array([[[2.0, 2.0, 0.0, 0.0]]]))
    assert loss == pytest.approx(np.log(2 * 4 * 2) / 3, rel=1e-4)


def test_an_occluder_brings_its_own_colour_and_a_veil_takes_its_share():
    depth = jnp.stack([jnp.full((4, 4), 4.0), jnp.where(jnp.arange(4) < 2, 1.0, 5.0) * jnp.ones((4, 1))])
    views = {"depth": depth, "image": jnp.repeat(depth[..., None], 3, -1)}
    mixed = augment.mix(jax.random.key(0), views, load_config("demo", {"augment.occlusion": 1.0}).augment)
    assert mixed["depth"][0, 0].tolist() == [1, 1, 4, 4] and (mixed["image"][..., 0] == mixed["depth"]).all()
    veiled = jax.vmap(lambda key: augment.veil(key, jnp.full((8, 9, 12, 3), 2.0), 0.05))(
        jax.random.split(jax.random.key(0), 400)
    )
    assert (veiled <= 1).any((2, 3, 4)).mean() == pytest.approx(0.05, abs=0.01)
