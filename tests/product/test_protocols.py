"""Each protocol against a scorer that follows its published steps in float64, by indexing."""

import numpy as np
import pytest
import scipy.ndimage
from PIL import Image
from skimage.metrics import structural_similarity

from depth_jax import Camera
from depth_jax.data import Example
from depth_jax.evaluation import metrics
from depth_jax.evaluation.protocols import GARG, PROTOCOLS, Box, flip_averaged
from depth_jax.evaluation.scoring import score, score_each


def bilinear(x, shape):
    return scipy.ndimage.zoom(x, np.divide(shape, x.shape), order=1, mode="nearest", grid_mode=True)


def fastdepth(x):
    x = Image.fromarray(np.float32(x)).resize((333, 250), Image.Resampling.NEAREST).crop((14, 11, 318, 239))
    return np.float64(x.resize((224, 224), Image.Resampling.NEAREST))


def within(p, g, rows, columns, cap):
    p, g = p[slice(*rows), slice(*columns)], g[slice(*rows), slice(*columns)]
    return p.clip(0.001, cap)[(g > 0.001) & (g < cap)], g[(g > 0.001) & (g < cap)]


def scores(p, g):
    e, ratio = np.log(p) - np.log(g), np.maximum(p / g, g / p)
    return {
        **{f"d{k}": np.mean(ratio < 1.25**k) for k in (1, 2, 3)},
        "abs_rel": np.mean(abs(p - g) / g),
        "sq_rel": np.mean((p - g) ** 2 / g),
        "rmse": np.mean((p - g) ** 2) ** 0.5,
        "rmse_log": np.mean(e**2) ** 0.5,
        "log10": np.mean(abs(np.log10(p) - np.log10(g))),
        "silog": 100 * (np.mean(e**2) - np.mean(e) ** 2) ** 0.5,
        "mae": np.mean(abs(p - g)),
        "imae": np.mean(abs(1000 / p - 1000 / g)),
        "irmse": np.mean((1000 / p - 1000 / g) ** 2) ** 0.5,
    }


def nyu_eigen(p, g):
    return within(bilinear(p, g.shape), g, (45, 471), (41, 601), 10)


def densedepth(p, g):
    return bilinear(p.clip(0.1, 10), g.shape)[20:460, 24:616].ravel(), g[20:460, 24:616].ravel()


NYU, KITTI, KB = (480, 640), (375, 1242), (352, 1216)
# The truth's size, the prediction's, and the steps from both to the pixels that are scored.
STEPS = {
    "whole-frame": ((48, 64), (24, 32), lambda p, g: (bilinear(p, g.shape)[g > 0], g[g > 0])),
    "nyu-fastdepth": (NYU, (224, 224), lambda p, g: (p, fastdepth(g))),
    "nyu-eigen": (NYU, (240, 320), nyu_eigen),
    "nyu-eigen-filled": (NYU, NYU, nyu_eigen),
    "nyu-densedepth": (NYU, (240, 320), densedepth),
    "kitti-eigen": (KITTI, KB, lambda p, g: within(np.pad(p, ((23, 0), (13, 13))), g, (153, 371), (44, 1197), 80)),
    "kitti-eigen-kb": (KITTI, KB, lambda p, g: within(p, g[23:, 13:1229], (143, 349), (43, 1172), 80)),
    "kitti-eigen-raw": (
        KITTI,
        (192, 640),
        lambda p, g: within(1 / bilinear(1 / p, KITTI), g, (153, 371), (44, 1197), 80),
    ),
    "kitti-eigen-improved": (
        KITTI,
        (192, 640),
        lambda p, g: ((1 / bilinear(1 / p, KITTI)).clip(0.001, 80)[g > 0], g[g > 0]),
    ),
    "kitti-benchmark": (KB, KB, lambda p, g: (p[g > 0], g[g > 0])),
}


def frames(*truths):
    return [Example(str(index), None, np.float32(truth), None) for index, truth in enumerate(truths)]


@pytest.mark.parametrize("name", STEPS)
def test_a_protocol_matches_its_published_steps(name):
    rng, (size, predicted, steps), cap = np.random.default_rng(0), STEPS[name], 80 if "kitti" in name else 10
    truths = [rng.uniform(0.05 * cap, reach * cap, size).astype(np.float32) for reach in (0.5, 1.2)]
    for truth, share in zip(truths, (0.2, 0.7), strict=True):
        truth[20::9] = cap  # Exactly the cap is beyond it.
        truth[rng.random(size) < share * (PROTOCOLS[name].truth != "filled")] = 0
    predictions = [rng.uniform(0.05 * cap, reach * cap, predicted).astype(np.float32) for reach in (0.4, 1.3)]
    pairs = [steps(np.float64(p), np.float64(g)) for p, g in zip(predictions, truths, strict=True)]
    if name == "nyu-densedepth":
        pairs = [np.concatenate(pairs, axis=1)]
    found = score(lambda example: predictions[int(example.name)], frames(*truths), PROTOCOLS[name])
    expected = {key: np.mean([scores(*pair)[key] for pair in pairs]) for key in found if "images" not in key}
    assert found == pytest.approx(expected | {"images": 2, "empty_images": 0}, rel=1e-6)


def test_every_protocol_is_checked_here():
    assert PROTOCOLS.keys() == STEPS.keys() | {"bgrid"}


def test_bgrid_scales_each_map_and_matches_scikit_image_and_scipy():
    rng = np.random.default_rng(0)
    truth, prediction = np.float32(np.kron(rng.uniform(1, 9, (2, 6, 8)), np.ones((8, 8))) + rng.random((2, 48, 64)))
    p, g = ((x - x.min()) / (x.max() - x.min()) for x in np.float64([prediction, truth]))
    a, b = (np.hypot(*(scipy.ndimage.sobel(x, axis, mode="nearest") for axis in (0, 1))) > 0.5 for x in (p, g))
    expected = {
        "mssim": structural_similarity(p, g, gaussian_weights=True, use_sample_covariance=False, data_range=1),
        "derm": 2 * (a & b).sum() / (a.sum() + b.sum()),
        "scaled_rmse": np.mean((p - g) ** 2) ** 0.5,
        "scaled_log10": np.mean(abs(np.log10(p.clip(1 / 255)) - np.log10(g.clip(1 / 255)))),
        "rmse": scores(np.float64(prediction), np.float64(truth))["rmse"],
    }
    found = score(lambda _: prediction, frames(truth), PROTOCOLS["bgrid"])
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-6)


def test_derm_matches_pixel_for_pixel_and_leaves_out_images_with_no_edge():
    def step(at):
        return np.tile(np.arange(24) > at, (16, 1)).astype(float)

    assert [metrics.derm(step(8), step(8 + shift)) for shift in (0, 1, 2)] == [1, 0.5, 0]
    assert score(lambda x: x.depth, frames(1 + step(8), 1 + step(99)), PROTOCOLS["bgrid"])["derm"] == 1


def test_garg_after_the_benchmarks_crop_is_another_box():
    assert GARG.slices(KITTI) == np.s_[153:371, 44:1197] and GARG.slices(KB) == np.s_[143:349, 43:1172]


@pytest.mark.parametrize(
    ("align", "distort"),
    [("median", lambda g: 7 * g), ("affine", lambda g: 7 * g + 3), ("affine-inverse", lambda g: 1 / (0.1 / g + 0.01))],
)
def test_alignment_is_off_by_default_and_comes_before_the_clamp(align, distort):
    examples, protocol = frames(np.random.default_rng(0).uniform(1, 9, NYU)), PROTOCOLS["nyu-eigen"]
    assert score(lambda x: distort(x.depth), examples, protocol)["abs_rel"] > 0.5
    assert score_each(lambda x: distort(x.depth), examples, protocol, align)[0]["abs_rel"] < 1e-6
    assert score_each(lambda x: x.depth**0, examples, protocol, align)[0]["rmse"] < 3  # A constant has no scale.


def test_crops_and_mirrors_move_the_principal_point():
    image = np.random.default_rng(0).integers(1, 255, (*KITTI, 3), np.uint8)
    example, seen = Example("", image, None, Camera(700, 700, 600, 170)), []
    assert Box.kb(KITTI).cut(example).camera == Camera(700, 700, 587, 147)

    def predict(example):
        seen.append(example.camera.cx)
        return example.image[..., 0] + np.linspace(-1, 1, KITTI[1])

    np.testing.assert_allclose(flip_averaged(predict)(example), image[..., 0])
    assert seen == [600, 641]
