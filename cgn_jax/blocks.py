"""The convolutional blocks that encoders and decoders are made of."""

from collections.abc import Sequence

import flax.linen as nn
from jax.nn import relu6
from jaxtyping import Array, Float

from depth_ops import BatchNorm, Block, Joined, Kernels, Layer, chain, identity, normalization
from depth_ops.layers import Activation, whole

Map = Float[Array, "b h w c"]

kernel_init = nn.initializers.variance_scaling(2.0, "fan_out", "normal")


def shuffle(x: Map, factor: int) -> Map:
    """Moves channels into space in PyTorch's order: out[f*r + a, f*c + b, i] = x[r, c, f*f*i + f*a + b]."""
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height, width, -1, factor, factor).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, height * factor, width * factor, -1)


class ConvNorm(BatchNorm):
    """Convolution, BatchNorm and activation. With no `features` the convolution is depthwise."""

    features: int | None
    size: int = 1
    stride: int = 1
    activation: Activation = nn.relu

    def __call__(self, x: Map, residual: Map | None = None, *, train: bool) -> Map:
        """A `residual` is added before the activation."""
        return in_turn([self], x, residual, train=train, kernels=self.kernels)

    @nn.compact
    def layer(self, shape: tuple[int, ...], *, train: bool) -> Layer:
        """What this computes on a map of `shape`."""
        inputs, outputs = (shape[-1], self.features) if self.features else (1, shape[-1])
        kernel = self.param("kernel", kernel_init, (self.size, self.size, inputs, outputs))
        if self.has_variable("params", "folded_bias"):  # See `cgn_jax.fold`.
            return Layer(kernel, self.get_variable("params", "folded_bias"), None, self.stride, self.activation)
        stats, scale, bias = self.declare(outputs)
        if self.uses_batch(train):
            return Layer(kernel, bias, scale, self.stride, self.activation)
        gain, shift = normalization.as_affine(stats, scale, bias)
        return Layer(kernel * gain, shift, None, self.stride, self.activation)


def in_turn(
    units: Sequence[ConvNorm], x: Map | Joined, residual: Map | None = None, *, train: bool, kernels: Kernels
) -> Map:
    """Calls each unit on the last one's output, as one operation. The last unit takes `residual`."""
    layers, shapes = [], [x.shape]
    for unit in units:
        layers.append(unit.layer(shapes[-1], train=train))
        shapes.append(layers[-1].output_shape(shapes[-1]))
    y, statistics = chain(x, layers, residual=residual, train=train, kernels=kernels)
    for unit, stats, shape in zip(units, statistics, shapes[1:], strict=True):
        if stats:
            unit.update_running_statistics(stats, shape)
    return y


class Separable(Block):
    """A depthwise convolution, then a pointwise one."""

    features: int
    size: int = 5
    stride: int = 1
    activation: Activation = nn.relu

    @nn.compact
    def __call__(self, x: Map | Joined, *, train: bool) -> Map:
        depthwise = ConvNorm(None, self.size, self.stride, self.activation, name="depthwise")
        project = ConvNorm(self.features, activation=self.activation, name="project")
        return in_turn([depthwise, project], x, train=train, kernels=self.kernels)


class InvertedResidual(Block):
    """Expands to `hidden` channels, filters each, and projects with no activation. A `shortcut` adds the input."""

    hidden: int | None
    features: int
    size: int = 5
    stride: int = 1
    shortcut: bool = False

    @nn.compact
    def __call__(self, x: Map | Joined, *, train: bool) -> Map:
        units = [ConvNorm(self.hidden, activation=relu6, name="expand")] if self.hidden else []
        units.append(ConvNorm(None, self.size, self.stride, relu6, name="depthwise"))
        units.append(ConvNorm(self.features, activation=identity, name="project"))
        return in_turn(units, x, whole(x) if self.shortcut else None, train=train, kernels=self.kernels)


class Upsampler(Block, kw_only=True):
    """A module that enlarges a map. The paper leaves its `branch` layers open: "separable" or "dense3"."""

    branch: str = "separable"

    def make_branch(self, hidden: int, features: int, name: str) -> InvertedResidual | ConvNorm:
        if self.branch not in ("separable", "dense3"):
            raise ValueError(f"branch is {self.branch!r}; expected 'separable' or 'dense3'.")
        if self.branch == "dense3":
            return ConvNorm(features, 3, activation=identity, kernels=self.kernels, name=name)
        return InvertedResidual(hidden, features, kernels=self.kernels, name=name)
