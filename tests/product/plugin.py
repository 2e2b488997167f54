"""One of each thing that can be registered, with its PyTorch twin."""

import flax.linen as nn
import jax.numpy as jnp

import depth_jax
import depth_ops
from cgn_jax.decoders import Decoder


def strided_twin(width=8):
    import torch

    class Twin(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.widths = dict.fromkeys((2, 4, 8, 16, 32), width)
            for stride in self.widths:
                self.add_module(f"down{stride}", torch.nn.Conv2d(width if stride > 2 else 3, width, 2, 2))

        def forward(self, x):
            return {stride: (x := getattr(self, f"down{stride}")(x).tanh()) for stride in self.widths}

    return Twin()


@depth_jax.register_encoder("strided", twin=strided_twin)
class Strided(nn.Module):
    width: int = 8

    @nn.compact
    def __call__(self, x, *, train):
        return {s: (x := jnp.tanh(nn.Conv(self.width, (2, 2), 2, name=f"down{s}")(x))) for s in (2, 4, 8, 16, 32)}


def direct_twin(widths, config):
    import torch

    from depth_jax.reference.blocks import separable

    class Twin(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = separable(widths[32], config.width)
            self.tail = separable(config.width, config.tail.features, config.tail.size)

        def forward(self, maps):
            return self.tail(torch.nn.functional.interpolate(self.stem(maps[32]), scale_factor=16))

    return Twin()


@depth_jax.register_decoder("direct", twin=direct_twin)
class Direct(Decoder):
    @nn.compact
    def __call__(self, maps, *, train):
        return self.tail(depth_ops.upsample(self.stem(maps, train=train), 8), train=train)


def repeat_twin(inputs, config):
    import torch

    from depth_jax.reference.blocks import named

    return named(narrow=torch.nn.Conv2d(inputs, config.upsampler.features, 1), up=torch.nn.Upsample(scale_factor=8))


@depth_jax.register_upsampler("repeat", twin=repeat_twin)
class Repeat(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x, *, train):
        return depth_ops.upsample(nn.Conv(self.features, (1, 1), name="narrow")(x), 8)


def doubting_twin():
    import torch

    class Twin(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.guess, self.doubt = torch.nn.Conv2d(3, 1, 1), torch.nn.Conv2d(3, 1, 1)

        def forward(self, image, focal):
            lens = focal[:, :1, None] + 0 * image[:, 0]
            return {
                "depth": self.guess(image)[:, 0].exp() + lens / 50,
                "error": self.doubt(image)[:, 0].exp(),
                "lens": lens,
            }

    return Twin()


@depth_jax.register_model("doubting", inputs=["focal"], twin=doubting_twin)
class Doubting(nn.Module):
    @nn.compact
    def __call__(self, image, *, focal, train):
        guess, doubt = (jnp.exp(nn.Conv(1, (1, 1), name=name)(image)[..., 0]) for name in ("guess", "doubt"))
        lens = jnp.broadcast_to(focal[:, :1, None], guess.shape)
        return {"depth": guess + lens / 50, "error": doubt, "lens": lens}


@depth_jax.register_loss("laplace")
def laplace(prediction, target, *, error):
    return jnp.mean(jnp.abs(jnp.log(prediction / jnp.maximum(target, 0.1))) / error + jnp.log(error), where=target > 0)


@depth_jax.register_model("channelled")
class Channelled(nn.Module):
    width: int

    @nn.compact
    def __call__(self, image, *, train):
        return nn.Dense(self.width)(image)
