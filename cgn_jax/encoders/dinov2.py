"""The DINOv2 vision transformer (Oquab et al., 2023), with low-rank adapters (Hu et al., 2021)."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cgn_jax.blocks import Map
from cgn_jax.encoders.base import Encoder, Pyramid
from depth_ops import Block, attend, gelu, identity, layer_norm, linear
from depth_ops.layers import Activation

Tokens = Float[Array, "b n d"]

PATCH = 14
GRID = 37  # Position embeddings were learnt for 37x37 patches.


class Linear(Block):
    """A dense layer whose kernel is corrected by a product of rank `rank`, which starts at zero."""

    features: int
    rank: int = 0
    activation: Activation = identity

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        bias, correction = self.param("bias", nn.initializers.zeros, self.features), None
        # Kept apart, the adapter needs no gradient of the kernel. `cgn_jax.fold` merges the two for inference.
        if self.rank and (self.is_initializing() or self.has_variable("params", "adapter_in")):
            down = self.param("adapter_in", nn.initializers.lecun_normal(), (x.shape[-1], self.rank))
            up = self.param("adapter_out", nn.initializers.zeros, (self.rank, self.features))
            correction = linear(linear(x, down, kernels=self.kernels), up, kernels=self.kernels)
        kernel = kernel.astype(x.dtype)
        return linear(x, kernel, bias, activation=self.activation, residual=correction, kernels=self.kernels)


class LayerNorm(Block):
    dtype: jax.typing.DTypeLike

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1])
        return layer_norm(x, scale, bias, epsilon=1e-6, kernels=self.kernels).astype(self.dtype)


class Layer(Block):
    """Attention, then a perceptron. In training, an image skips each with probability `drop_path`."""

    heads: int
    rank: int
    drop_path: float
    dtype: jax.typing.DTypeLike

    @nn.compact
    def __call__(self, x: Tokens, *, train: bool) -> Tokens:
        width = x.shape[-1]
        dense = functools.partial(Linear, rank=self.rank, kernels=self.kernels)
        drop = nn.Dropout(self.drop_path, broadcast_dims=(1, 2), deterministic=not train)

        y = LayerNorm(self.dtype, kernels=self.kernels, name="norm1")(x)
        q, k, v = (dense(width, name=name)(y).reshape(*y.shape[:2], self.heads, -1) for name in ("q", "k", "v"))
        y = dense(width, name="out")(attend(q, k, v, kernels=self.kernels).reshape(x.shape))
        x += drop(y) * self.param("gain1", nn.initializers.ones, width)

        y = LayerNorm(self.dtype, kernels=self.kernels, name="norm2")(x)
        y = dense(width, name="fc2")(dense(4 * width, activation=gelu, name="fc1")(y))
        return x + drop(y) * self.param("gain2", nn.initializers.ones, width)


class DINOv2(Encoder):
    """One map at stride 16: the tokens after each layer in `taps`, then the class token. The default is ViT-S/14."""

    width: int = 384
    heads: int = 6
    taps: Sequence[int] = (3, 6, 9, 12)
    adapter_rank: int = 0
    drop_path: float = 0.0

    def __call__(self, image: Map, *, train: bool) -> Pyramid:
        batch, rows, columns = len(image), image.shape[1] // 16, image.shape[2] // 16
        # At 14/16 of the size, a patch covers one stride-16 cell and reads no other, so each is resized by itself.
        cells, shape = image.reshape(batch, rows, 16, columns, 16, 3), (batch, rows, PATCH, columns, PATCH, 3)
        image = jax.image.resize(cells, shape, "bilinear", antialias=False).reshape(batch, rows * PATCH, -1, 3)
        layers = self.tokens(self.standardize(image), train=train)
        summary = jnp.broadcast_to(layers[-1][:, :1], (batch, rows * columns, self.width))
        x = jnp.concatenate([tokens[:, 1:] for tokens in layers] + [summary], axis=-1)
        return {16: x.reshape(batch, rows, columns, -1)}

    @nn.compact
    def tokens(self, pixels: Map, *, train: bool) -> list[Tokens]:
        """Normalised tokens, class token first, for standardised pixels whose sides are multiples of 14."""
        batch, rows, columns = len(pixels), pixels.shape[1] // PATCH, pixels.shape[2] // PATCH
        patches = pixels.reshape(batch, rows, PATCH, columns, PATCH, 3).swapaxes(2, 3)
        x = Linear(self.width, kernels=self.kernels, name="embed")(patches.reshape(batch, rows * columns, -1))

        summary = self.param("class_token", nn.initializers.normal(0.02), (1, 1, self.width))
        positions = self.param("positions", nn.initializers.normal(0.02), (1, 1 + GRID**2, self.width))
        grid = positions[0, 1:].reshape(GRID, GRID, self.width)
        grid = jnp.einsum("ri,cj,ijd->rcd", _bicubic(rows), _bicubic(columns), grid, precision="highest")
        # The residual stream stays float32: it gathers 24 small updates.
        x = jnp.concatenate([jnp.tile(summary + positions[:, :1], (batch, 1, 1)), x + grid.reshape(-1, self.width)], 1)

        norm, depth, outputs = LayerNorm(self.dtype, kernels=self.kernels, name="norm"), max(self.taps), []
        for index in range(depth):
            drop_path = self.drop_path * (index + 1) / depth
            layer = functools.partial(Layer, self.heads, self.adapter_rank, drop_path, self.dtype)
            x = layer(kernels=self.kernels, name=f"layer{index}")(x, train=train)
            if index + 1 in self.taps:
                outputs.append(norm(x))
        return outputs


def _bicubic(size: int) -> Float[np.ndarray, "size grid"]:
    """PyTorch's bicubic resampling as a matrix. Its cubic has a = -0.75, where `jax.image.resize` has -0.5."""
    a = -0.75
    centres = (np.arange(size)[:, None] + 0.5) * GRID / size - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(centres - taps)
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    return np.einsum("st,stg->sg", weights, np.eye(GRID)[taps.clip(0, GRID - 1)])
