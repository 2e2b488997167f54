"""Convolutional blocks."""

from collections import OrderedDict

from torch import Tensor, nn


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def conv_norm(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, *, groups: int = 1, act: type[nn.Module] = nn.ReLU
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, groups=groups, bias=False)
    return named(conv=conv, norm=nn.BatchNorm2d(outputs), act=act(inplace=True))


def separable(inputs: int, outputs: int, size: int = 5, stride: int = 1, act: type[nn.Module] = nn.ReLU) -> nn.Module:
    depthwise = conv_norm(inputs, inputs, size, stride, groups=inputs, act=act)
    return named(depthwise=depthwise, project=conv_norm(inputs, outputs, act=act))


def inverted(inputs: int, hidden: int, outputs: int, size: int = 5, stride: int = 1) -> nn.Module:
    """With no `hidden` channels there is no expansion."""
    expand = {"expand": conv_norm(inputs, hidden, act=nn.ReLU6)} if hidden else {}
    hidden = hidden or inputs
    depthwise = conv_norm(hidden, hidden, size, stride, groups=hidden, act=nn.ReLU6)
    return named(**expand, depthwise=depthwise, project=conv_norm(hidden, outputs, act=nn.Identity))
