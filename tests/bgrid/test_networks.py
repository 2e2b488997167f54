import functools

import chex
import jax
import numpy as np
import pytest

from bgrid_jax import BGUNet
from bgrid_jax.guides import PALETTE
from depth_jax import load_config
from depth_jax.models.summary import summarize
from depth_ops import convolve, convolve_up
from depth_ops.xla import volumes


@pytest.mark.parametrize(
    ("variant", "changes", "count"),
    [
        ("geometry", {}, 1_696_171),
        ("geometry", {"model.grid.features": "homogeneous"}, 1_699_171),
        ("geometry", {"model.grid.color": "gray"}, 1_694_153),
        ("full", {"model.encoder": "resnet18"}, 14_334_481),
        ("rgb_seg_edge", {}, 32_533_649),
        ("rgb_seg", {}, 32_530_513),
        ("rgb_edge", {}, 32_524_241),
        ("rgb", {}, 32_521_105),
    ],
)
def test_each_variant_builds_at_480x640_with_its_parameters(variant, changes, count):
    counts = summarize(load_config(f"bgrid_nyu:{variant}", changes))
    assert (counts["size"], counts["parameters"]) == ([480, 640], count)


def test_the_full_model_holds_its_three_networks():
    counts = summarize(load_config("bgrid_nyu:full"))
    assert (counts["parameters"], counts["geometry_parameters"]) == (32_527_377, 1_696_171)
    assert counts["guide_net_parameters"] == 1_811_712 + 87_145


@pytest.mark.parametrize(
    ("fast", "plain", "size"),
    [
        (volumes.folded, convolve, 5),
        (convolve, convolve, 5),
        (convolve_up, convolve_up, 4),
    ],
)
def test_folded_and_plain_convolutions_agree_in_outputs_and_gradients(fast, plain, size):
    rng = np.random.default_rng(0)
    x, kernel = rng.standard_normal((2, 3, 5, 10, 3), np.float32), rng.standard_normal((size,) * 3 + (3, 3), np.float32)

    def results(convolve):
        output, backward = jax.vjp(convolve, x, kernel)
        return output, backward(jax.numpy.sin(np.arange(output.size)).reshape(output.shape))

    chex.assert_trees_all_close(results(fast), results(functools.partial(plain, kernels="plain")), atol=2e-4)


def test_the_3d_unet_takes_any_size():
    model, image = BGUNet(widths=(4, 8, 16)), jax.ShapeDtypeStruct((2, 37, 50, 3), np.float32)
    depth, variables = jax.eval_shape(functools.partial(model.init_with_output, train=False), jax.random.key(0), image)
    assert depth.shape == (2, 37, 50) and sum(x.size for x in jax.tree.leaves(variables["params"])) == 104_007


def test_the_palette_is_pascal_vocs():
    assert PALETTE[[0, 1, 39]].tolist() == [[0, 0, 0], [128, 0, 0], [128, 128, 192]]
