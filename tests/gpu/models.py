"""The models that a GPU is tried with, as flags of a launch."""

import os

import torch
from torch import nn
from torch.utils.data import TensorDataset

from tests.launches import USER_CODE

if "MOCK_GPUS" in os.environ:  # it has no cuDNN attention
    torch.backends.cuda.enable_cudnn_sdp(False)


def readme(num_classes, in_channels):
    features = [nn.Conv2d(in_channels, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(64, num_classes))


def colours():
    y = torch.arange(300) % 3
    return TensorDataset(torch.randn(300, 3, 16, 16) + nn.functional.one_hot(y)[..., None, None], y)


class Jittered(TensorDataset):
    def __init__(self):
        super().__init__(*colours().tensors)

    def __getitem__(self, row):
        x, y = super().__getitem__(row)
        return x + torch.rand(1), y


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(8, 32), nn.Linear(32, 10)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, 0, batch_first=True), 1)

    def forward(self, x):
        return self.head(self.encoder(self.embed(x[:, 0])).mean(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 32, batch_first=True), nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.lstm(x[:, 0])[0][:, -1])


MODELS = {
    "mlp": ("--model", "mlp"),
    "cnn": ("--model", "cnn"),
    "vgg16": ("--model", "vgg16", "--width", 16),
    "resnet34": ("--model", "resnet34", "--width", 16),
    "resnet18": ("--model", "torchvision/resnet18"),
    "readme": ("--model", f"{__file__}:readme", "--dataset", f"{__file__}:colours"),
    "transformer": ("--model", f"{__file__}:Transformer"),
    "lstm": ("--model", f"{__file__}:Recurrent"),
}
HUNGRY = ("--model", f"{USER_CODE}:Hungry", "--name", "a", "--n-trials", 8, "--epochs", 1, "--compile", "off")


def unplanned(output):
    """The lines that tell of a fallback or a warning."""
    signs = ("failed", "warn", "out of memory", "ended with", "captur", "torch/_inductor")
    return [line for line in output.splitlines() if any(sign in line.lower() for sign in signs)]
