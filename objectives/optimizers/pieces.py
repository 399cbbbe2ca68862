"""A model's parameters as the one vector that a rule expects, without the cost of joining them."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from objectives.optimizers.rule import descend, dot, norm

_LARGEST_RATE = torch.finfo(torch.float32).max


class Pieces:
    """It has the arithmetic that the rules use, in at least single precision."""

    def __init__(self, tensors: Any) -> None:
        self.tensors = tensors

    def __add__(self, other: "Pieces") -> "Pieces":
        return Pieces(torch._foreach_add(self.tensors, other.tensors))

    def __sub__(self, other: "Pieces") -> "Pieces":
        return Pieces(torch._foreach_sub(self.tensors, other.tensors))

    def __mul__(self, factors: list[float]) -> "Pieces":
        return Pieces(torch._foreach_mul([_widened(t) for t in self.tensors], factors))


class Weights(Pieces):
    """A copy of the parameters. `descend` from it writes into the parameters themselves, and returns `live`."""

    def __init__(self, parameters: list[Tensor]) -> None:
        if len({p.device for p in parameters}) > 1:
            raise ValueError("the parameters must be on one device")
        self.parameters, self.live, self.moved = parameters, Pieces([_real(p) for p in parameters]), False
        super().__init__([_widened(p.clone()) for p in self.live.tensors])

    new_tensor = np.float64  # what `scalars` calls

    def gradient(self) -> Pieces:
        return Pieces([_widened(_real(_gradient_of(p))) for p in self.parameters])

    def restore(self) -> None:
        if self.moved:
            torch._foreach_copy_(self.live.tensors, self.tensors)
            torch.clear_autocast_cache()


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.itemsize >= 4 else tensor.float()


def _gradient_of(parameter: Tensor) -> Tensor:
    if (g := parameter.grad) is None:
        return torch.zeros_like(parameter)
    # A view may be of a buffer that the next backward pass overwrites, as DistributedDataParallel's buckets are.
    return g.clone() if g._is_view() else g.to_dense()


@descend.register
def _descend(w: Weights, rate: float, g: Pieces) -> Pieces:
    alpha, moved, w.moved = -min(float(rate), _LARGEST_RATE), w.moved, True
    if moved:
        for parameter, start, slope in zip(w.live.tensors, w.tensors, g.tensors, strict=True):
            torch.add(start, slope, alpha=alpha, out=parameter)
    else:
        torch._foreach_add_(w.live.tensors, g.tensors, alpha=alpha)
    torch.clear_autocast_cache()  # an enclosing autocast would go on using its copies of the old weights
    return w.live


@dot.register
def _dot(a: Pieces, b: Pieces) -> np.float64:
    pairs = zip(a.tensors, b.tensors, strict=True)
    return np.float64(sum(torch.stack([_inner(x, _widened(y)) for x, y in pairs]).tolist()))


def _inner(x: Tensor, y: Tensor) -> Tensor:
    if x.ndim == 4 and not x.is_contiguous():  # channels-last, which `flatten` would copy
        x, y = x.permute(0, 2, 3, 1), y.permute(0, 2, 3, 1)
    return x.flatten().dot(y.flatten())


@norm.register
def _norm(a: Pieces) -> np.float64:
    return np.float64(math.hypot(*torch.stack(torch._foreach_norm(a.tensors)).tolist()))
