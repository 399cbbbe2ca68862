"""ResNet34 with the 3 × 3 stem used for CIFAR."""

from torch import Tensor, nn

from objectives.models.layers import glorot, image_shape, normalised_conv


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        first, second = normalised_conv(inputs, outputs, 3, stride), normalised_conv(outputs, outputs)
        self.residual = nn.Sequential(*first, nn.ReLU(), *second)
        self.shortcut = nn.Sequential(*(normalised_conv(inputs, outputs, 1, stride) if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        return (self.residual(x) + self.shortcut(x)).relu()


def resnet34(input_shape: tuple[int, ...], num_classes: int, width: int = 64) -> nn.Module:
    layers, channels = [*normalised_conv(image_shape("resnet34", input_shape)[0], width), nn.ReLU()], width
    for stage, depth in enumerate((3, 4, 6, 3)):
        for block in range(depth):
            layers.append(Block(channels, width << stage, 2 if stage and not block else 1))
            channels = width << stage
    return glorot(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, num_classes)))
