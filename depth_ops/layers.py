"""How a convolutional layer is described to the forms that compute it."""

import dataclasses
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Kernels = Literal["auto", "plain", "fused"]
Activation = Callable[[Array], Array]


def identity(x: Array) -> Array:
    return x


CLAMPS = identity, jax.nn.relu, jax.nn.relu6


def gelu(x: Array) -> Array:
    """The exact form. `jax.nn.gelu` takes it through `erfc`, which costs several times as much."""
    return (0.5 * x * (1 + jax.lax.erf(upcast(x) * 0.5**0.5))).astype(x.dtype)


def upcast(x: Array) -> Array:
    """`x` in float32 at least, as statistics and depths need."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


class Joined(NamedTuple):
    """Stands for maps concatenated along their channels, which a kernel may read where they are."""

    parts: tuple[Array, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.parts[0].shape[:-1], sum(part.shape[-1] for part in self.parts)


def whole(x: Array | Joined) -> Array:
    return jnp.concatenate(x.parts, axis=-1) if isinstance(x, Joined) else x


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layer:
    """A zero-padded convolution in two or three dimensions, a bias and an activation.

    It is depthwise if the kernel reads one channel of several. With a `scale`, the convolution is first normalised by
    the batch's own statistics, as BatchNorm is in training.
    """

    kernel: Float[Array, "*taps i o"]
    bias: Float[Array, " o"]
    scale: Float[Array, " o"] | None = None
    stride: int = dataclasses.field(default=1, metadata={"static": True})
    activation: Activation = dataclasses.field(default=identity, metadata={"static": True})

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], *(-(-side // self.stride) for side in shape[1:-1]), self.kernel.shape[-1]
