"""Our encoders, loaded from files that timm and transformers wrote, against those libraries."""

import functools
import sys
from unittest import mock

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from cgn_jax import fold
from cgn_jax.encoders import DINOv2
from depth_jax.errors import UserError
from depth_jax.models import ENCODERS
from depth_jax.models.pretrained import PRETRAINED, Backbone, find_pretrained, read_pretrained
from depth_jax.models.tensors import check_tensors, flatten, unflatten
from depth_jax.parity.checks import relative_error
from depth_jax.parity.samples import random_tensors, sample_batch

PARAMETERS = {
    "mobilenet_v1": 3_206_976,
    "mobilenet_v2": 2_223_872,
    "resnet50": 23_508_032,
    "resnet152": 58_143_808,
    "densenet161": 26_472_000,
}


@pytest.fixture(scope="module")
def timm():
    """timm's architectures need nothing of the torchvision that it imports."""
    parts = "transforms transforms.functional datasets ops ops.misc models models.feature_extraction utils"
    stubs = {name: mock.MagicMock() for name in ["torchvision", *(f"torchvision.{part}" for part in parts.split())]}
    stubs["torchvision.ops.misc"].FrozenBatchNorm2d = type("FrozenBatchNorm2d", (torch.nn.Module,), {})
    sys.modules.update(stubs)
    import timm

    for name in stubs:
        del sys.modules[name]
    return timm


def shapes(encoder):
    tree = jax.eval_shape(functools.partial(encoder.init, train=False), jax.random.key(0), np.zeros((1, 32, 32, 3)))
    return flatten({collection: {"encoder": variables} for collection, variables in tree.items()})


def own_variables(tensors):
    return {collection: tree["encoder"] for collection, tree in unflatten(tensors).items()}


def standardized(images, settings):
    return torch.tensor((images - settings["mean"]) / settings["std"]).float().permute(0, 3, 1, 2)


def assert_matches_timm(name, path, theirs):
    encoder, tensors, (images, _) = ENCODERS[name].factory(), read_pretrained(name, path), sample_batch(1, (64, 96))
    check_tensors(tensors, shapes(encoder), path)
    assert sum(x.size for key, x in tensors.items() if key.startswith("params")) == PARAMETERS[name]
    expected = theirs.eval().forward_features(standardized(images, theirs.pretrained_cfg)).detach().permute(0, 2, 3, 1)
    assert expected.std() > 0.01
    actual = jax.jit(functools.partial(encoder.apply, train=False))(fold(own_variables(tensors)), images)[32]
    assert relative_error(actual, expected.numpy()) < 1e-4


@pytest.mark.parametrize("name", PARAMETERS)
def test_matches_timm_on_random_weights(timm, name, tmp_path):
    torch.manual_seed(0)
    theirs = timm.create_model(PRETRAINED[name][0].repo.removeprefix("timm/"))
    for key, layer in theirs.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, *((0.1, 0.2) if "layer" in key and "bn3" in key else (0.7, 1.3)))
            torch.nn.init.normal_(layer.bias, 0.3, 0.1)
            layer.momentum = 0.9
    with torch.no_grad():
        theirs.train()(standardized(sample_batch(4, (64, 96), seed=1)[0], theirs.pretrained_cfg))
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    assert_matches_timm(name, tmp_path / "model.safetensors", theirs)


def test_mobilenet_v2_matches_timm_on_the_published_weights(timm, hub):
    path, theirs = find_pretrained("mobilenet_v2", "hub"), timm.create_model("mobilenetv2_100")
    theirs.load_state_dict(safetensors.torch.load_file(path))
    assert_matches_timm("mobilenet_v2", path, theirs)


@pytest.mark.parametrize("size", [(56, 98), (546, 42)])  # The second has more rows than were trained.
def test_dinov2_matches_transformers_on_the_published_weights(hub, size):
    backbone, encoder = PRETRAINED["dinov2_small"][0], DINOv2()
    tensors = read_pretrained("dinov2_small", find_pretrained("dinov2_small", "hub"))
    check_tensors(tensors, shapes(encoder), backbone.repo)
    theirs = transformers.Dinov2Model.from_pretrained(backbone.repo, revision=backbone.revision)
    pixels = np.asarray(encoder.bind({}).standardize(sample_batch(1, size)[0]))
    with torch.no_grad():
        hidden = theirs(torch.tensor(pixels).permute(0, 3, 1, 2), output_hidden_states=True).hidden_states
        expected = [theirs.layernorm(hidden[tap]).numpy() for tap in encoder.taps]
    actual = jax.jit(functools.partial(encoder.apply, train=False, method="tokens"))(own_variables(tensors), pixels)
    assert max(map(relative_error, actual, expected)) < 1e-4


def test_adapters_change_the_output_and_merge_without_changing_it():
    encoder, images = DINOv2(width=16, heads=2, taps=(1, 2), adapter_rank=2), sample_batch(1, (32, 64))[0]
    variables, apply = (
        own_variables(random_tensors(shapes(encoder))),
        jax.jit(functools.partial(encoder.apply, train=False)),
    )
    adapted, merged = apply(variables, images)[16], fold(variables)
    assert not any("adapter" in name for name in flatten(merged))
    assert relative_error(apply(merged, images)[16], adapted) < 1e-5
    assert relative_error(encoder.clone(adapter_rank=0).apply(variables, images, train=False)[16], adapted) > 1e-3


def test_every_missing_extra_and_misshapen_tensor_is_reported():
    expected = {name: np.zeros(2) for name in ("a", "b", "c", "d")}
    with pytest.raises(UserError, match=r"2 missing \(a; b\), 1 extra \(e\), 1 misshapen \(c is \(3,\), not \(2,\)\)"):
        check_tensors({"c": np.zeros(3), "d": np.zeros(2), "e": np.zeros(2)}, expected, "file")


def test_a_download_with_the_wrong_checksum_is_refused(tmp_path):
    (tmp_path / "weights").write_bytes(b"tampered")
    patch = mock.patch.multiple(
        "huggingface_hub", get_hf_file_metadata=str, hf_hub_download=lambda *_, **__: tmp_path / "weights"
    )
    with patch, pytest.raises(UserError, match="checksum"):
        Backbone("owner/repo", sha256="0" * 64).download("")


def test_weights_that_cannot_be_had_stop_with_both_ways_out():
    patch = mock.patch.multiple(
        "huggingface_hub", get_hf_file_metadata=str, hf_hub_download=mock.Mock(side_effect=ConnectionError)
    )
    with patch, pytest.raises(UserError, match=r"densenet161.*pretrained=FILE.*pretrained=none"):
        find_pretrained("densenet161", "hub")
