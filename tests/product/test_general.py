"""What the general models add to a network: the camera going in, and the error and the sky coming out."""

import dataclasses

import jax
import numpy as np
import pytest
from PIL import Image

from cgn_jax.network import rays
from depth_jax import Predictor, load_config
from depth_jax.camera import SKY, Framing
from depth_jax.data import rooms
from depth_jax.io import pictures
from depth_jax.io.images import read_photo
from depth_jax.models import TrainedModel, flatten, unflatten, variable_shapes


def test_rays_are_those_of_each_cells_centre():
    found = rays(np.float32([[64, 32]]), 2, 4)[0]  # A 32x64 image.
    np.testing.assert_allclose(found[0, 0], (24 / 64, -8 / 32, 0), atol=1e-6)
    np.testing.assert_allclose(found[1, 2], (8 / 64, 8 / 32, 0), atol=1e-6)


@pytest.fixture(scope="module")
def skyward():
    """indoor-tiny, with the sky wherever it sees beyond 1.4 m, and a stated error of 0.2."""
    trained = TrainedModel.load("indoor-tiny")
    tensors, config = flatten(trained.variables), load_config("labeled:indoor_tiny", {"model.maps": "error,sky"})
    kernel, bias = tensors["params/head/project/kernel"], tensors["params/head/project/bias"]
    tensors |= {"params/head/sky/kernel": 5 * kernel, "params/head/sky/bias": 5 * (bias + 2.2) + 0.75}
    tensors |= {"params/head/error/kernel": 0 * kernel, "params/head/error/bias": 0 * bias + 2 + np.log(0.1, dtype="f")}
    assert tensors.keys() == flatten(variable_shapes(config)).keys()
    framing: Framing = dataclasses.replace(trained.framing, error_gain=1.5, error_floor=0.05)
    return dataclasses.replace(trained, config=config.model, variables=unflatten(tensors), framing=framing)


def test_the_sky_is_far_with_nothing_in_between_and_stays_out_of_the_outputs(cli, skyward, tiny, tmp_path):
    photo, predictor = rooms.render(1)[0], Predictor(skyward)
    result = predictor(photo)
    assert 0.05 < result.sky.mean() < 0.95 and (result.depth[result.sky] == SKY).all()
    np.testing.assert_allclose(result.depth[~result.sky], tiny(photo).depth[~result.sky], 1e-5)
    np.testing.assert_allclose(result.error, 0.2, 1e-5)
    assert (predictor(photo, refine=True).depth[result.sky] == SKY).all()
    assert (
        predictor(photo, known=tiny(photo).depth[4::8, 4::8]).sky.mean() < 0.1 * result.sky.mean()
    )  # Readings overrule it.
    assert np.mean((jax.jit(predictor.apply)(photo[None])[0] == SKY) == result.sky) > 0.999
    assert pictures.depth_range(result.depth)[1] < 5 and not result.trusted()[result.sky].any()

    skyward.save(tmp_path / "model.safetensors")
    Image.fromarray(photo).save(tmp_path / "a.png")
    assert (
        cli("predict", tmp_path / "a.png", "--model", tmp_path, "--out", tmp_path / "out", "--save", "png16").status
        == 0
    )
    np.testing.assert_allclose(Image.open(tmp_path / "out/a_depth.png"), 1000 * result.depth * ~result.sky, atol=1)
    assert (
        cli("export", "--model", tmp_path, "--format", "onnx", "--size", "120x160", "--out", tmp_path / "x").status == 0
    )


@pytest.mark.parametrize("model", ["general-base", "general-tiny"])
def test_a_general_model_is_right_on_a_street_and_in_a_room_and_doubts_a_blank(hub, real_data, model):
    predictor = Predictor.load(model)
    for name, focal, scale in (("kitti-mix/{}/object_000006", 360.8, 256), ("indoor-mix/{}/icsl_4", 376.0, 1000)):
        result = predictor(read_photo(real_data / f"{name.format('rgb')}.jpg"), focal)
        truth = (
            np.asarray(Image.open(real_data / f"{name.format('depth')}.png").resize(result.depth.shape[::-1], 0))
            / scale
        )
        assert np.median(result.depth[truth > 0] / truth[truth > 0]) == pytest.approx(1, abs=0.25)
        assert result.sky.any() == name.startswith("kitti")
    assert predictor(np.zeros((480, 640, 3), np.uint8)).error.mean() > 2 * result.error.mean()
