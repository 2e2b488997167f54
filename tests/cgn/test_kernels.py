"""The fast kernels against the plain one."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bgrid_jax import BGUNet
from cgn_jax import CGN, CSR, CocktailDecoder, encoders, fold
from cgn_jax.blocks import InvertedResidual
from depth_jax.models.tensors import flatten, unflatten
from depth_jax.parity.samples import random_tensors
from depth_ops import Layer, chain


def with_gradients(function, *inputs):
    def total(*inputs):
        output = function(*inputs)
        return sum(jnp.sin(x).sum() for x in jax.tree.leaves(output)), output

    return jax.jit(jax.grad(total, range(len(inputs)), has_aux=True))(*inputs)


def test_an_expansions_statistics_follow_from_its_input():
    rng = np.random.default_rng(0)
    inputs = 2 + rng.normal(size=(3, 5, 7, 4)), rng.normal(size=(1, 1, 4, 24)), rng.random(24), rng.random(24)
    fast, plain = (
        with_gradients(lambda x, *weights, kernels=kernels: chain(x, [Layer(*weights)], kernels=kernels), *inputs)
        for kernels in ("auto", "plain")
    )
    chex.assert_trees_all_close(fast, plain, rtol=1e-3, atol=1e-3)


def test_folding_removes_batch_norm_and_keeps_the_output():
    block, x = InvertedResidual(12, 5), np.random.default_rng(0).standard_normal((2, 6, 7, 3), np.float32)
    shapes = jax.eval_shape(functools.partial(block.init, train=False), jax.random.key(0), x)
    variables = unflatten(random_tensors(flatten(shapes)))
    folded = fold(variables)
    assert not folded["batch_stats"]
    expected = block.apply(variables, x, train=False)
    assert expected.std() > 0.1
    np.testing.assert_allclose(block.apply(folded, x, train=False), expected, atol=1e-5)


def test_the_default_network_is_proposed2_and_gives_float32_at_the_input_size():
    init = functools.partial(CGN().init_with_output, train=True)
    depth, variables = jax.eval_shape(init, jax.random.key(0), jnp.zeros((2, 64, 96, 3)))
    assert (depth.shape, depth.dtype) == ((2, 64, 96), jnp.float32)
    assert sum(x.size for x in jax.tree.leaves([variables["params"][part] for part in ("decoder", "head")])) == 289_364


def test_a_size_that_32_does_not_divide_is_refused_with_one_that_it_does():
    with pytest.raises(ValueError, match=r"100x224.*96x224"):
        CGN().init(jax.random.key(0), jnp.zeros((1, 100, 224, 3)), train=False)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (CGN(decoder=CocktailDecoder(CSR(branch="dense"))), "dense3"),
        (CGN(encoders.DINOv2(taps=(1,))), "TokenNeck"),
        (CGN(encoders.MobileNetV2(kernels="fast")), "'auto'"),
        (BGUNet(color="RGB"), "'gray'"),
        (BGUNet(features="sum"), "'mean'"),
    ],
)
def test_a_mistaken_option_builds_no_other_network(model, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(functools.partial(model.init, train=False), jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
