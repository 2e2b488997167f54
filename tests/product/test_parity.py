"""The parity command passes as things are, and fails on planted faults."""

import numpy as np
import pytest

from cgn_jax import blocks, unrolling
from depth_jax import UserError, load_config, reference
from depth_jax.parity import functions, fused, networks
from depth_jax.parity.checks import compare
from depth_ops.cpu import separable

CASES = functions.CASES | fused.cases("auto")


@pytest.mark.parametrize("name", CASES)
def test_functions_and_blocks_agree(name):
    assert [check for check in CASES[name]() if check.fault] == []


def test_proposed2_agrees_in_outputs_gradients_and_statistics():
    checks = networks.check_network(load_config("cgn_nyu:proposed2"), half=True)
    assert [check for check in checks if check.fault] == []
    assert [check.quantity.split()[0] for check in checks] == ["inference"] * 2 + [
        "training",
        "gradients",
        "statistics",
    ]


@pytest.mark.parametrize("name", ["labeled:geometry", "labeled:bgrid"])
def test_the_grid_networks_agree(name):
    small = {"model.grid.widths": (2, 4), "model.grid.range_step": 64, "model.guides.size": (48, 64)}
    small |= dict.fromkeys(("model.encoder", "model.guides.encoder"), "mobilenet_mini")
    checks = networks.check_network(load_config(name, small))
    assert len(checks) == 4 and [check for check in checks if check.fault] == []


def test_the_command_checks_optimiser_steps(cli):
    result = cli(
        "parity", "--config", "cgn_nyu:fastdepth2", "--config.model.encoder=mobilenet_mini", "--cases", "*steps"
    )
    assert result.status == 0 and "3 steps" in result.out, result.out


def test_the_command_checks_a_trained_model_on_a_real_photo(cli):
    result = cli("parity", "--model", "indoor-tiny")
    assert result.status == 0 and "1 of 1 cases agree" in result.out, result.out


def swap_branches(patch):
    csr = unrolling.csr
    patch.setattr(unrolling, "csr", lambda xh, xv, *args, **kwargs: csr(xv, xh, *args, **kwargs))


def flip_5x5_kernels(patch):
    layer = blocks.Layer
    patch.setattr(blocks, "Layer", lambda kernel, *rest: layer(kernel[::-1] if len(kernel) == 5 else kernel, *rest))


def change_epsilon(patch):
    patch.setattr("cgn_jax.folding.EPSILON", 1e-3)


def shift_a_cpu_kernels_output(patch):
    block = separable.block
    patch.setattr(separable, "block", lambda *arguments: block(*arguments) + 0.01)


def shrink_the_weights(patch):
    draw = networks.random_tensors
    patch.setattr(networks, "random_tensors", lambda shapes: {name: 1e-9 * x for name, x in draw(shapes).items()})


@pytest.mark.parametrize(
    ("plant", "verdict"),
    [
        (swap_branches, "first differs at decoder.upsampler "),
        (flip_5x5_kernels, "first differs at decoder.stem "),
        (shift_a_cpu_kernels_output, "first differs at encoder.block0_0 "),
        (change_epsilon, "first differs at encoder.stem "),
        (shrink_the_weights, "encoder.stem is too small to compare"),
    ],
)
def test_a_planted_fault_fails_at_its_stage(cli, monkeypatch, plant, verdict):
    plant(monkeypatch)
    monkeypatch.setattr(networks, "_check_training", lambda *_: [])  # Inference shows these, and compiles sooner.
    result = cli("parity", "--config", "demo", "--cases", "demo")
    assert result.status == 1
    assert verdict in result.out


@pytest.mark.parametrize("ours", [np.full(3, np.nan), np.ones(4), np.ones(3) * 1.01])
def test_nan_another_shape_and_a_small_error_all_fail(ours):
    assert compare("output", {"x": ours}, {"x": np.ones(3)}, 1e-4).fault


def test_a_decoder_with_no_twin_is_named():
    with pytest.raises(UserError, match="twin of 'other'"):
        reference.build(load_config("demo", {"model.decoder": "other"}).model.to_dict())
