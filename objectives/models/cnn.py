"""Conv 16, pool, conv 32, pool, dense 64."""

from torch import nn

from objectives.models.layers import glorot, image_shape


def cnn(input_shape: tuple[int, ...], num_classes: int, width: int = 16) -> nn.Module:
    channels, rows, columns = image_shape("cnn", input_shape, 4)
    # ReLU and max-pooling commute, and after the pooling ReLU has a quarter of the work.
    layers = [nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    layers += [nn.Conv2d(width, 2 * width, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()]
    layers += [nn.Linear(2 * width * (rows // 4) * (columns // 4), 4 * width), nn.ReLU()]
    return glorot(nn.Sequential(*layers, nn.Linear(4 * width, num_classes)))
