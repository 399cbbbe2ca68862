"""The own model of the stored databases. It may never change."""

from torch import nn


def build(num_classes):
    features = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Tanh(), nn.Conv2d(2, 3, 3, stride=2), nn.Tanh()]
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(12, num_classes))
    nn.init.constant_(model[1].weight, 0.5).requires_grad_(False)
    return model
