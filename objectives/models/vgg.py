"""VGG16 for small images, with BatchNorm and the SGD-SA authors' 512 → 100 → classes head."""

from torch import nn

from objectives.models.layers import glorot, image_shape, normalised_conv

_STAGES = ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3))  # (channels in units of the width, convolutions)


def vgg16(input_shape: tuple[int, ...], num_classes: int, width: int = 64) -> nn.Module:
    channels, layers = image_shape("vgg16", input_shape)[0], []
    for factor, depth in _STAGES:
        for _ in range(depth):
            layers += [*normalised_conv(channels, factor * width), nn.ReLU()]
            channels = factor * width
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
    head = [nn.Linear(channels, 100), nn.ReLU(), nn.Dropout(0.5), nn.Linear(100, num_classes)]
    return glorot(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head))
