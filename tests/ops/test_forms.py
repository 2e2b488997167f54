"""Every fast form against XLA's own, in outputs and gradients."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from depth_ops import attention, convolve, max_pool, resize
from depth_ops.xla import chains, dense, plain


def assert_same(fast, oracle, *inputs):
    def results(function):
        output, backward = jax.vjp(function, *inputs)
        return output, *backward(jnp.sin(jnp.arange(output.size)).reshape(output.shape))

    for ours, theirs in zip(*jax.jit(lambda: (results(fast), results(oracle)))(), strict=True):
        chex.assert_equal_shape([ours, theirs])
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * abs(theirs).max())


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize("seed", range(8))
def test_depthwise_agrees_on_random_shapes(seed):
    size, stride, sides = (3, 5)[seed % 2], 1 + seed // 2 % 2, np.random.default_rng(seed).integers(1, (4, 12, 12))
    fast, oracle = (functools.partial(convolve, stride=stride, kernels=kernels) for kernels in ("auto", "plain"))
    assert_same(fast, oracle, *normal((*sides, 6), (size, size, 1, 6)))


@pytest.mark.parametrize(
    ("x", "kernel", "stride"),
    [
        ((2, 13, 15, 24), (3, 3, 24, 25), 1),  # By Winograd's form.
        ((2, 6, 9, 5, 4), (5, 5, 5, 4, 9), 1),
        ((2, 9, 7, 3), (3, 3, 3, 4), 1),
        ((2, 9, 8, 3), (7, 7, 3, 4), 2),
        ((1, 3, 2, 24), (3, 3, 24, 25), 2),
    ],
)
def test_dense_agrees_in_each_of_its_forms(x, kernel, stride):
    fast, oracle = (functools.partial(form.convolve, stride=stride) for form in (dense, plain))
    assert_same(fast, oracle, *normal(x, kernel))


@pytest.mark.parametrize(
    ("shape", "size", "stride"), [((2, 9, 8, 3), 3, 2), ((1, 4, 7, 2), 5, 1), ((1, 4, 6, 2, 3), 2, 2)]
)
def test_max_pooling_agrees_even_in_ties(shape, size, stride):
    axes, margin = len(shape) - 2, (size - 1) // 2
    oracle = functools.partial(
        nn.max_pool, window_shape=(size,) * axes, strides=(stride,) * axes, padding=[(margin, margin)] * axes
    )
    assert_same(functools.partial(max_pool, size=size, stride=stride), oracle, np.round(normal(shape)[0]) - 3)


@pytest.mark.parametrize("seed", range(6))
def test_resizing_agrees_with_jaxs_on_random_sizes(seed):
    old, new = np.random.default_rng(seed).integers(1, 30, (2, 2)).tolist()
    oracle = functools.partial(jax.image.resize, shape=(2, *new, 3), method="bilinear")
    assert_same(functools.partial(resize, size=new), oracle, *normal((2, *old, 3)))


@pytest.mark.parametrize(
    ("inputs", "platform", "batch", "convolutions"),
    [(1, "cpu", 8, 0), (1, "cuda", 1, 0), (1, "cuda", 8, 1), (1, "tpu", 1, 1), (32, "cpu", 8, 0), (32, "cuda", 8, 1)],
)
def test_each_platform_gets_its_own_form(inputs, platform, batch, convolutions):
    traced = jax.jit(chains.convolve).trace(jnp.zeros((batch, 8, 8, 32)), jnp.zeros((3, 3, inputs, 32)))
    assert traced.lower(lowering_platforms=(platform,)).as_text().count("stablehlo.convolution") == convolutions


def test_cudnns_attention_takes_a_mapped_axis_into_its_batch(monkeypatch):
    def unmappable(q, k, v, **options):
        assert "Batch" not in type(q).__name__
        return original(q, k, v, **options | {"implementation": "xla"})

    original, (q, k, v) = jax.nn.dot_product_attention, normal((3, 2, 5, 2, 8), (2, 5, 2, 8), (3, 2, 5, 2, 8))
    monkeypatch.setattr(jax.nn, "dot_product_attention", unmappable)
    found, expected = (jax.vmap(form, (0, None, 0))(q, k, v) for form in (attention._by_cudnn, attention._by_xla))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert_same(attention._by_cudnn, attention._by_xla, q[0], k, v[0])
