"""Three hidden ReLU layers."""

import math

from torch import nn

from objectives.models.layers import glorot


def mlp(input_shape: tuple[int, ...], num_classes: int, width: int | None = None) -> nn.Module:
    inputs = math.prod(input_shape)
    width = width or (64 if inputs <= 64 else 256)
    hidden = [layer for size in (inputs, width, width) for layer in (nn.Linear(size, width), nn.ReLU())]
    return glorot(nn.Sequential(nn.Flatten(), *hidden, nn.Linear(width, num_classes)))
