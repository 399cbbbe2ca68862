"""What the built-in models share."""

from torch import nn

from objectives.errors import TaskError


def glorot(model: nn.Module) -> nn.Module:
    """Glorot weights and zero biases. Under PyTorch's own initialisation the bare SGD-G2 rule stalls."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return model


def normalised_conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]


def image_shape(model: str, shape: tuple[int, ...], smallest: int = 1) -> tuple[int, ...]:
    if len(shape) != 3 or min(shape[1:]) < smallest:
        raise TaskError(f"{model} needs images of at least {smallest} × {smallest}, not examples of shape {shape}")
    return shape
