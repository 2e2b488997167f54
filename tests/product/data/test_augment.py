import functools
import itertools

import jax
import numpy as np
import pytest

from depth_jax import load_config
from depth_jax.camera import Camera, Framing
from depth_jax.data import augment, batches
from depth_jax.runtime import shardings

FRAME = (96, 128)
FRAMING = Framing.of(Camera.centred(100.0, FRAME), FRAME, FRAME, (1.0, 1.0))
STILL = {"mirror": 0.0, "rotation": 0.0, "zoom": (1.0, 1.0), "shift": 0.0}


def options(**changes):
    return load_config("demo", {f"augment.{key}": value for key, value in changes.items()}).augment


def reframe(image, depth_mm, focal=100.0, shape=FRAME, **changes):
    record = {"image": np.uint8(image), "depth": np.uint16(depth_mm), "depth_unit": 1e-3, "focal": np.full(2, focal)}
    batch = {name: np.stack([x] * 8) for name, x in record.items()}
    function = functools.partial(
        augment.reframe, framing=FRAMING, shape=shape, canvas=shape, view=1.0, config=options(**changes)
    )
    views = jax.device_get(jax.jit(function)(jax.random.key(0), batch))
    return views["image"], views["depth"]


def square():
    """A white square of 30 pixels at 2 m, on black at 5 m."""
    inside = np.pad(np.ones((30, 30), bool), ((33, 33), (49, 49)))
    return np.stack([255 * inside] * 3, -1), np.where(inside, 2000, 5000)


@pytest.mark.parametrize("aliasing", [0.0, 1.0])
def test_a_still_camera_changes_nothing(aliasing):
    rng = np.random.default_rng(0)
    image, depth = rng.integers(0, 256, (*FRAME, 3)), rng.integers(0, 9000, FRAME)
    images, depths = reframe(image, depth, aliasing=aliasing, **STILL)
    np.testing.assert_allclose(images[0], image / 255, atol=1e-4)
    np.testing.assert_allclose(depths[0], depth / 1000, atol=1e-4)


@pytest.mark.parametrize(("focal", "shape"), [(100.0, FRAME), (160.0, FRAME), (100.0, (128, 96))])
def test_an_object_keeps_its_real_size_through_any_view(focal, shape):
    images, depths = reframe(*square(), focal, shape, zoom=(0.8, 1.5), shift=0.3, aliasing=0.5)
    assert np.ptp(depths.max((1, 2))) > 0.3
    for image, depth in zip(images, depths, strict=True):
        near = depth[depth > 0].min()
        seen = np.sqrt((depth == near).sum())
        assert seen * near / FRAMING.focal == pytest.approx(30 * 2 / focal, rel=0.04)
        assert image[depth == near].mean() > 0.9


def test_beyond_the_frame_depth_is_a_hole():
    _, depths = reframe(*square(), **STILL | {"zoom": (0.5, 0.5)})
    assert (depths > 0).mean() == pytest.approx(0.25, abs=0.01)


def test_a_collage_keeps_depth_with_its_photo_and_a_blend_has_none():
    depths = np.broadcast_to(np.arange(1.0, 33)[:, None, None], (32, 8, 12))
    views = {"image": np.stack([depths] * 3, -1), "depth": depths}
    views = augment.mix(jax.random.key(0), views, options(collage=0.5, blend=0.3))
    images, mixed = views["image"], views["depth"]
    np.testing.assert_allclose(images[..., 0][mixed > 0], mixed[mixed > 0])
    assert (mixed == 0).all((1, 2)).any() and (np.ptp(mixed, (1, 2)) > 0).any()


def test_colours_vary_and_stay_in_range():
    images = np.tile(np.random.default_rng(0).random((1, 8, 8, 3)), (16, 1, 1, 1))
    varied = augment.recolor(jax.random.key(0), images, options(color=0.4, cast=0.1, noise=0.05))
    assert 0 <= varied.min() < varied.max() <= 1 and varied.mean((1, 2, 3)).std() > 0.03


@pytest.mark.parametrize("resident_bytes", [0, 1 << 20])
def test_batches_cover_each_epoch_and_resume_in_step(monkeypatch, resident_bytes):
    monkeypatch.setattr(batches, "RESIDENT_BYTES", resident_bytes)
    table = batches.from_records([{"id": np.int32(index)} for index in range(12)], shardings()[1])

    def ids(start):
        return [
            batch["id"].tolist()
            for batch in itertools.islice(batches.batches(table, 4, seed=1, start=start), 6 - start)
        ]

    assert sorted(np.ravel(ids(0)[:3])) == list(range(12))
    assert ids(0)[:3] != ids(0)[3:]
    assert ids(4) == ids(0)[4:]
