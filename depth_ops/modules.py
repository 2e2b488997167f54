"""The Linen modules that both papers' networks share."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops.batches import replicas
from depth_ops.convolution import convolve
from depth_ops.layers import Activation, Kernels, identity
from depth_ops.normalization import Moments, is_fused, moments, normalize

MOMENTUM = 0.9  # The weight of the old average, so PyTorch's 0.1.


class Block(nn.Module, kw_only=True):
    """A module with a choice of `kernels`, which changes its speed but not its parameters or result."""

    kernels: Kernels = "auto"


class Conv(Block):
    """A convolution of a map or a volume. `bias` is where its bias starts, if it is to have one."""

    features: int
    size: int = 1
    bias: float | None = None
    kernel_init: nn.initializers.Initializer = nn.initializers.he_normal()
    activation: Activation = identity

    @nn.compact
    def __call__(self, x: Float[Array, "b *space c"]) -> Float[Array, "b *space features"]:
        kernel = self.param("kernel", self.kernel_init, (*[self.size] * (x.ndim - 2), x.shape[-1], self.features))
        bias = None if self.bias is None else self.param("bias", nn.initializers.constant(self.bias), self.features)
        return convolve(x, kernel, bias, activation=self.activation, kernels=self.kernels)


class BatchNorm(Block):
    """Under an axis named "batch", its statistics span that axis. A subclass may fuse it into another layer."""

    @nn.compact
    def __call__(self, x: Float[Array, "b *space c"], *, train: bool) -> Float[Array, "b *space c"]:
        stats, scale, bias = self.declare(x.shape[-1])
        fused = train and is_fused(x, self.kernels)
        if self.uses_batch(train):
            self.update_running_statistics(stats := moments(x, fused=fused), x.shape)
        return normalize(x, stats, scale, bias, fused=fused)

    def uses_batch(self, train: bool) -> bool:
        """Training keeps to the running statistics if "batch_stats" is not mutable."""
        return train and self.is_mutable_collection("batch_stats")

    def declare(self, channels: int) -> tuple[Moments, Array, Array]:
        """The running statistics, the scale and the bias."""
        mean = self.variable("batch_stats", "mean", jnp.zeros, channels).value
        stats = Moments(mean, self.variable("batch_stats", "var", jnp.ones, channels).value)
        scale = self.param("scale", nn.initializers.ones, channels)
        return stats, scale, self.param("bias", nn.initializers.zeros, channels)

    def update_running_statistics(self, stats: Moments, shape: tuple[int, ...]) -> None:
        """Moves them towards those of a map of `shape`. Like PyTorch's, the variance is unbiased."""
        count = math.prod(shape[:-1]) * replicas()
        for name, value in {"mean": stats.mean, "var": stats.var * (count / max(count - 1, 1))}.items():
            average: Array = self.get_variable("batch_stats", name)
            self.put_variable("batch_stats", name, MOMENTUM * average + (1 - MOMENTUM) * value)
