"""Dropout whose mask is a function of a key, so that it is the same alone, in a pack, compiled and evaluated twice."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

_32_BITS = 2**32 - 1


@dataclass
class Keys:
    key: Tensor | None = None
    uses: int = 0  # within one forward pass, since a model may apply one layer several times


class KeyedDropout(nn.Module):
    def __init__(self, p: float, keys: Keys, whole_channels: bool) -> None:
        super().__init__()
        self.p, self.keys, self.whole_channels = p, keys, whole_channels

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        assert self.keys.key is not None
        self.keys.uses += 1
        shape = torch.Size([*x.shape[:2], *[1] * (x.ndim - 2)]) if self.whole_channels else x.shape
        index = torch.arange(shape.numel(), device=x.device).view(shape)
        bits = _mix(_mix(index) ^ _mix(self.keys.key + self.keys.uses))
        return x * (bits >= round(self.p * 2**32)) * (1 / (1 - self.p) if self.p < 1 else 0.0)


def _mix(bits: Tensor) -> Tensor:
    # The multiplier is below 2³¹, so nothing overflows 64 bits.
    for _ in range(2):
        bits = ((bits ^ (bits >> 16)) & _32_BITS) * 0x45D9F3B & _32_BITS
    return bits ^ (bits >> 16)


def key_dropout(model: nn.Module) -> Keys:
    """Replace the model's dropout layers; they all read the returned keys."""
    keys = Keys()
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if isinstance(layer, nn.Dropout | nn.Dropout2d) and type(layer).__module__.startswith("torch."):
            model.set_submodule(name, KeyedDropout(layer.p, keys, isinstance(layer, nn.Dropout2d)))
    return keys
