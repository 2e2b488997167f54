import jax
import numpy as np
import pytest
from PIL import Image

from depth_jax import UserError, evaluate
from depth_jax.data import Example, rooms
from depth_jax.evaluation.protocols import PROTOCOLS
from depth_jax.evaluation.sparse import with_known_points
from depth_jax.inference import correction
from depth_jax.inference.known import corrected

PHOTO, TRUTH = rooms.render(3)
TINY = "--model", "indoor-tiny"


def points(truth, count, seed=0):
    known, chosen = np.zeros_like(truth), np.random.default_rng(seed).choice(truth.size, count, replace=False)
    known.flat[chosen] = truth.flat[chosen]
    return known


def error(depth, truth=TRUTH):
    return np.abs(np.log(depth / truth)).mean()


def test_more_points_give_less_error_down_to_a_dense_map_with_holes(tiny):
    holed = TRUTH.copy()
    holed[40:60, 50:80] = np.nan
    errors = [error(tiny(PHOTO, known=x).depth) for x in (None, *(points(TRUTH, n) for n in (8, 64, 500)), holed)]
    assert errors == sorted(errors, reverse=True) and errors[-2] < 0.035 and errors[-1] < 0.012


@pytest.mark.parametrize("seed", range(4))
def test_a_tenth_of_the_readings_may_be_wild(tiny, seed):
    rng, (photo, truth) = np.random.default_rng(seed), rooms.render(seed)
    known = points(truth, 200, seed)
    wild = known * rng.choice(np.float32([1 / 3, 1, 3]), known.shape, p=[0.05, 0.9, 0.05])
    assert error(tiny(photo, known=wild).depth, truth) < 1.33 * error(tiny(photo, known=known).depth, truth)


def test_a_correction_stops_at_an_edge_and_lowers_the_error_near_its_readings():
    depth = np.float32(np.where(np.arange(128) < 64, 1.5, 4.0) * np.ones((96, 1)))
    truth = depth * np.float32(np.where(np.arange(128) < 64, 1.2, 0.9))
    known = points(truth, 60)
    known[:, 44:64] = known[:24] = 0  # The far wall's readings are the nearest to the rim of the near thing.
    maps = corrected({"depth": depth, "error": np.full_like(depth, 0.12)}, known)
    assert error(maps["depth"][30:, 56:61], truth[30:, 56:61]) < 0.05
    assert maps["error"][known > 0].mean() < 0.7 * maps["error"][:4].mean() < 0.7 * 0.12


@pytest.mark.parametrize(("factor", "low", "high"), [(1.2, 1.0, 1.12), (4.0, 3.6, 4.0)])
def test_a_lone_point_nudges_a_near_miss_and_mends_a_wrong_scale(tiny, factor, low, high):
    plain = tiny(PHOTO).depth
    assert low < np.median(tiny(PHOTO, known=factor * points(plain, 1)).depth / plain) < high


@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (30, 40), (480, 640)])
def test_any_resolution_serves(tiny, shape):
    plain = tiny(PHOTO).depth
    known = 3 * np.asarray(Image.fromarray(plain).resize(shape[::-1], Image.Resampling.NEAREST))
    assert np.median(tiny(PHOTO, known=known).depth / plain) == pytest.approx(3, rel=0.07)


@pytest.mark.parametrize("seed", range(5))
def test_a_sample_is_of_distinct_readings_from_all_over_the_map(seed):
    rng = np.random.default_rng(seed)
    known = rng.uniform(1, 2, (512, 512)) * (rng.random((512, 512)) < [1e-4, 1e-3, 0.01, 0.5, 1][seed])
    y, x, depth = correction.sample(np.float32(known), 512)
    count = min(np.count_nonzero(known), 512)
    assert len({*zip(y[:count], x[:count], strict=True)}) == np.count_nonzero(depth) == count
    np.testing.assert_allclose(known[np.int32(y * 512), np.int32(x * 512)][:count], depth[:count], 1e-6)
    assert min(y[:count].std(), x[:count].std()) > 0.2


def test_the_pure_function_is_the_call_and_has_gradients(tiny):
    known = np.stack([points(TRUTH, 40), np.where(np.arange(160) < 100, TRUTH, np.nan), 0 * TRUTH])
    depths = jax.jit(lambda x, known: tiny.apply(x, known=known))(np.stack([PHOTO] * 3), known)
    for found, result in zip(depths, tiny([PHOTO] * 3, known=[*known[:2], None]), strict=True):
        assert error(found, result.depth) < 1e-3
    gradient = jax.jit(jax.grad(lambda x: correction.correct_by_map({"depth": TRUTH}, x)["depth"].mean()))(known[0])
    assert (gradient * known[0]).sum() == pytest.approx(TRUTH.mean(), rel=0.1)


@pytest.mark.parametrize(
    ("known", "cause"),
    [
        (1000 * TRUTH, "another unit"),
        (100 * TRUTH, "another unit"),
        (TRUTH / 1000, "another unit"),
        (np.uint16(1000 * TRUTH), "float metres"),
        (TRUTH.T, "transposed"),
        (np.ones((500, 3)), "cover the view"),
        (PHOTO, "expected a map"),
        (0 * TRUTH, "all holes"),
        (np.nan * TRUTH, "all holes"),
    ],
)
def test_bad_known_depth_has_its_cause_named(tiny, known, cause):
    with pytest.raises(UserError, match=cause):
        tiny(PHOTO, known=known)


def test_the_command_pairs_a_folder_by_name_and_turns_a_sideways_capture(cli, tiny, tmp_path):
    known, out = np.uint16(5000 * points(TRUTH, 64)), tmp_path / "out"
    for folder, pixels in (("rgb", PHOTO), ("lidar", known)):
        (tmp_path / folder).mkdir()
        Image.fromarray(np.rot90(pixels)).save(tmp_path / folder / "a.png")
    command = "predict", tmp_path / "rgb", *TINY, "--known", tmp_path / "lidar", "--rotate", 90
    assert cli(*command, "--out", out).refused("--depth-scale")
    assert cli(*command, "--out", out, "--depth-scale", 5000, "--intrinsics", "130,140,50,89").status == 0
    expected = tiny(PHOTO, camera=(140, 130, 70, 50), known=known / 5000)
    np.testing.assert_allclose(np.load(out / "a.npy"), expected.depth, 1e-4)
    assert tiny(np.rot90(PHOTO), camera=(130, 140, 50, 89), rotate=90).camera == expected.camera
    assert cli("predict", tmp_path / "rgb", *TINY, "--known", out / "a.npy", "--out", out).refused("the known depth")
    Image.fromarray(PHOTO).save(tmp_path / "rgb/b.png")
    assert cli(*command, "--out", out).refused("named b")


def test_eval_gives_seeded_points_that_it_does_not_score(cli, tiny):
    example = Example("a", np.zeros((480, 640, 3), np.uint8), np.ones((480, 640), np.float32), rooms.CAMERA)
    first, second = (with_known_points(example, 500, PROTOCOLS["nyu-eigen"]) for _ in range(2))
    assert (first.known == second.known).all() and first.known[45:471, 41:601].sum() == 500
    assert (first.known + first.depth == 1).all()
    plain, given = (evaluate(tiny, "generated-rooms:12", known_points=n, flip=True) for n in (0, 200))
    assert given["known_points"] == 200 and given["abs_rel"] < plain["abs_rel"] / 3
    command = "eval", *TINY, "--data", "generated-rooms:6", "--known-points"
    assert "given 8 points of the truth" in cli(*command, 8).out and cli(*command, 10_000).refused("too few")
