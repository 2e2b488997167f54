"""The convolutional blocks that encoders and decoders are made of."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.nn import relu6
from jaxtyping import Array, Float

from cgn_jax import kernels
from cgn_jax.kernels import Moments, deferred
from depth_ops import Path, convolve, replicas

Map = Float[Array, "b h w c"]

MOMENTUM = 0.9  # The weight of the old average, so PyTorch's 0.1.

kernel_init = nn.initializers.variance_scaling(2.0, "fan_out", "normal")


def identity(x: Array) -> Array:
    return x


def shuffle(x: Map, factor: int) -> Map:
    """Moves channels into space in PyTorch's order: out[f*r + a, f*c + b, i] = x[r, c, f*f*i + f*a + b]."""
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height, width, -1, factor, factor).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, height * factor, width * factor, -1)


class Block(nn.Module, kw_only=True):
    """A module with a choice of `kernels`, which changes its speed but not its parameters or result."""

    kernels: Path = "auto"


class Normalized(Block):
    """A module that owns a BatchNorm's variables: `scale`, `bias`, `mean` and `var`."""

    def affine(self, channels: int) -> tuple[Array, Array]:
        return self.param("scale", nn.initializers.ones, channels), self.param("bias", nn.initializers.zeros, channels)

    def running(self, channels: int) -> tuple[nn.Variable, nn.Variable]:
        mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        return mean, self.variable("batch_stats", "var", jnp.ones, channels)

    def remembered(self, channels: int) -> Moments:
        mean, var = self.running(channels)
        return Moments(mean.value, var.value)

    def remember(self, stats: Moments, x: Map) -> None:
        """Moves the running statistics towards those of `x`. Like PyTorch's, the variance is unbiased."""
        mean, var = self.running(x.shape[-1])
        count = x.size // x.shape[-1] * replicas()
        mean.value = MOMENTUM * mean.value + (1 - MOMENTUM) * stats.mean
        var.value = MOMENTUM * var.value + (1 - MOMENTUM) * stats.var * (count / max(count - 1, 1))


class Norm(Normalized):
    """BatchNorm by itself."""

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        if train:
            stats = kernels.moments(x)
            self.remember(stats, x)
        else:
            stats = self.remembered(x.shape[-1])
        return kernels.normalize(x, stats, *self.affine(x.shape[-1]))


class Conv(Block):
    """A convolution by itself."""

    features: int
    size: int = 1
    use_bias: bool = True
    init_kernel: nn.initializers.Initializer = kernel_init

    @nn.compact
    def __call__(self, x: Map) -> Map:
        kernel = self.param("kernel", self.init_kernel, (self.size, self.size, x.shape[-1], self.features))
        x = convolve(x, kernel, path=self.kernels)
        if self.use_bias:
            x += self.param("bias", nn.initializers.zeros, self.features).astype(x.dtype)
        return x


class ConvNorm(Normalized):
    """Convolution, BatchNorm and activation. With no `features` the convolution is depthwise.

    An `inner` layer feeds only another of these, so the fused path may leave its last two steps to that one.
    """

    features: int | None
    size: int = 1
    stride: int = 1
    activation: Callable[[Array], Array] = nn.relu
    inner: bool = False

    @nn.compact
    def __call__(self, x: Any, *, train: bool) -> Any:
        inputs, outputs = (x.shape[-1], self.features) if self.features else (1, x.shape[-1])
        kernel = self.param("kernel", kernel_init, (self.size, self.size, inputs, outputs))
        is_folded = self.has_variable("params", "folded_bias")  # See `cgn_jax.fold`.
        if self.kernels == "fused" and not is_folded:
            x, stats = deferred.convolve(x, kernel, self.stride)
            if train:
                self.remember(stats, x)
            affine = kernels.as_affine(stats if train else self.remembered(outputs), *self.affine(outputs))
            x = deferred.Deferred(x, *affine, self.activation)
            return x if self.inner else x.computed()
        if train:
            x, stats = kernels.convolve_and_normalize(
                x, kernel, *self.affine(outputs), stride=self.stride, path=self.kernels
            )
            self.remember(stats, x)
            return self.activation(x)
        x = convolve(x, kernel, stride=self.stride, path=self.kernels)
        if is_folded:
            return self.activation(x + self.get_variable("params", "folded_bias").astype(x.dtype))
        return self.activation(kernels.normalize(x, self.remembered(outputs), *self.affine(outputs)))


class Separable(Block):
    """A depthwise convolution, then a pointwise one."""

    features: int
    size: int = 5
    stride: int = 1
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        layer = functools.partial(ConvNorm, activation=self.activation, kernels=self.kernels)
        x = layer(None, self.size, self.stride, inner=True, name="depthwise")(x, train=train)
        return layer(self.features, name="project")(x, train=train)


class InvertedResidual(Block):
    """Expands to `hidden` channels, filters each, and projects with no activation and no shortcut."""

    hidden: int | None
    features: int
    size: int = 5
    stride: int = 1

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        if self.kernels == "fused":
            y = deferred.inverted_residual(x, self.variables.get("params", {}), self.stride)
            if y is not None:
                return y
        inner = functools.partial(ConvNorm, activation=relu6, inner=True, kernels=self.kernels)
        if self.hidden:
            x = inner(self.hidden, name="expand")(x, train=train)
        x = inner(None, self.size, self.stride, name="depthwise")(x, train=train)
        return ConvNorm(self.features, activation=identity, kernels=self.kernels, name="project")(x, train=train)


class Upsampler(Block, kw_only=True):
    """A module that enlarges a map. The paper leaves its `branch` layers open: "separable" or "dense3"."""

    branch: str = "separable"

    def make_branch(self, hidden: int, features: int, name: str) -> InvertedResidual | ConvNorm:
        if self.branch == "dense3":
            return ConvNorm(features, 3, activation=identity, kernels=self.kernels, name=name)
        return InvertedResidual(hidden, features, kernels=self.kernels, name=name)
