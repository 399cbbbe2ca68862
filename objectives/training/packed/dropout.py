"""Dropout whose mask is a function of a key, so that it is the same alone, in a pack, compiled and evaluated twice."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

_32_BITS = 2**32 - 1


@dataclass
class Keys:
    key: Tensor | None = None
    uses: int = 0  # within one forward pass, since a model may apply one layer several times

    def start(self, key: Tensor | None) -> None:
        self.key, self.uses = key, 0


def _drop(layer: nn.Dropout | nn.Dropout2d, keys: Keys, x: Tensor) -> Tensor:
    if not layer.training or layer.p == 0:
        return x
    keys.uses += 1
    if keys.key is None:
        raise ValueError("dropout is left on in evaluation")
    shape = torch.Size([*x.shape[:2], *[1] * (x.ndim - 2)]) if isinstance(layer, nn.Dropout2d) else x.shape
    index = torch.arange(shape.numel(), device=x.device).view(shape)
    bits = _mix(_mix(index) ^ _mix(keys.key + keys.uses))
    dropped = x * (bits >= round(layer.p * 2**32)) * (1 / (1 - layer.p) if layer.p < 1 else 0.0)
    return x.copy_(dropped) if layer.inplace else dropped


def _mix(bits: Tensor) -> Tensor:
    # The multiplier is below 2³¹, so nothing overflows 64 bits.
    for _ in range(2):
        bits = ((bits ^ (bits >> 16)) & _32_BITS) * 0x45D9F3B & _32_BITS
    return bits ^ (bits >> 16)


def key_dropout(model: nn.Module) -> Keys:
    """Make the model's dropout layers take their masks from the returned keys. The layers and their hooks stay."""
    keys = Keys()
    for layer in model.modules():
        if isinstance(layer, nn.Dropout | nn.Dropout2d) and type(layer).__module__.startswith("torch."):
            layer.forward = partial(_drop, layer, keys)  # type: ignore[method-assign]
    return keys
