"""Heads take a decoder's map at stride 2 to metres at full size, in float32."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cgn_jax.blocks import ConvNorm, Map
from depth_ops import Block, Conv, enlarge, upcast, upsample


class PaperHead(Block):
    """Nearest-neighbour enlargement, then a pointwise convolution, BatchNorm and ReLU."""

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Float[Array, "b 2h 2w"]:
        project = ConvNorm(1, kernels=self.kernels, name="project")
        if self.kernels == "plain":
            return project(upsample(upcast(x)), train=train)[..., 0]
        # Repeating pixels commutes with all three, so they can run on a quarter of the pixels.
        return upsample(project(upcast(x), train=train))[..., 0]


class LogHead(Block):
    """Predicts log depth and enlarges it bilinearly. It starts near e metres, and no ReLU can silence it.

    With `maps` it gives a dict: "depth", and "error", the expected |ln(depth / truth)|, or "sky", a probability.
    """

    maps: Sequence[str] = ()

    GAIN = 0.3  # Log depth per unit of the convolution's output.

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Float[Array, "b 2h 2w"] | dict[str, Array]:
        def project(name: str, kernel_init: nn.initializers.Initializer) -> Array:
            convolve = Conv(1, bias=0.0, kernel_init=kernel_init, kernels=self.kernels, name=name)
            return enlarge(convolve(upcast(x)), 2)[..., 0]

        depth = jnp.exp(self.GAIN * project("project", nn.initializers.lecun_normal()) + 1)
        links = {"error": lambda y: jnp.exp(y - 2), "sky": lambda y: nn.sigmoid(4 * y - 3)}
        maps = {name: links[name](project(name, nn.initializers.zeros)) for name in self.maps}
        return {"depth": depth} | maps if maps else depth
