"""Encoders take RGB in [0, 1] to a `Pyramid`: feature maps by stride."""

from cgn_jax.encoders.base import Encoder, Pyramid
from cgn_jax.encoders.densenet import DenseNet
from cgn_jax.encoders.dinov2 import DINOv2
from cgn_jax.encoders.mobilenet import MobileNetV1, MobileNetV2
from cgn_jax.encoders.resnet import ResNet

__all__ = ["DINOv2", "DenseNet", "Encoder", "MobileNetV1", "MobileNetV2", "Pyramid", "ResNet"]
