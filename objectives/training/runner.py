"""Builds the user's module, feeds it and scores it: all that the trainers and the probe do to it alike."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from objectives.data import Data, Split
from objectives.data.labels import IGNORED
from objectives.factories import Source, resolve
from objectives.models import ModelSpec
from objectives.randomness import seeded

Loss = Callable[[Tensor, Tensor], Tensor]
FEW_EXAMPLES = 4


@dataclass(frozen=True)
class Handling:
    """What a model turned out to need."""

    channels_last: bool = False  # it has convolutions, and runs with their weights in that layout
    keeps_inputs: bool = False  # it takes double-precision inputs as they are
    least_batch: int = FEW_EXAMPLES  # or the batch size, for a model that takes no other


class ModelRunner:
    def __init__(self, spec: ModelSpec, data: Data, device: torch.device, precision: str, handling: Handling) -> None:
        self.spec, self.data, self.device, self.handling = spec, data, device, handling
        self.dtype = torch.float64 if precision == "float64" else torch.float32
        self.bfloat16 = precision == "bfloat16"
        self.scaling: tuple[Tensor, ...] = ()
        if data.mean is not None and data.std is not None:
            # In the data's own precision if that is higher: a large offset would swallow the rest.
            wide = torch.promote_types(self.dtype, data.mean.dtype)
            self.scaling = tuple(t.to(device, wide) for t in (-data.mean / data.std, 1 / data.std))
        if self.bfloat16:  # a transformer's shortcut in evaluation overlooks the CPU's autocast
            torch.backends.mha.set_fastpath_enabled(False)

    def build(self, seed: int) -> nn.Module:
        """On the host, so that a seed gives the same weights for every device."""
        with seeded(seed):
            model = _in_precision(self.spec.build(), self.dtype)
            if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
                x = self.data.train.x[: self.handling.least_batch].cpu()
                model.eval()
                model(self.inputs(x, tuple(t.cpu() for t in self.scaling)))
        return model

    def place(self, model: nn.Module) -> nn.Module:
        model.to(self.device)
        faster = self.handling.channels_last and self.dtype != torch.float64
        return model.to(memory_format=torch.channels_last) if faster else model

    def send(self, tensor: Tensor) -> Tensor:
        """To the device, without waiting for it, as a copy from pageable memory would."""
        if tensor.is_cpu and self.device.type == "cuda":
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def loss(self, source: Source | None) -> Loss:
        if source is None:
            return _cross_entropy_of_some if self.data.has_ignored else nn.functional.cross_entropy
        found = resolve(source)
        loss = found() if isinstance(found, type) else found
        return _in_precision(copy.deepcopy(loss), self.dtype).to(self.device) if isinstance(loss, nn.Module) else loss

    def inputs(self, x: Tensor, scaling: tuple[Tensor, ...] | None = None) -> Tensor:
        """Always a new tensor, so that a model that writes into its input cannot alter the data."""
        scaling = self.scaling if scaling is None else scaling
        if scaling:
            return torch.addcmul(scaling[0], x.to(scaling[0].dtype), scaling[1]).to(self.dtype)
        if x.is_complex():
            return x.to(torch.promote_types(x.dtype, self.dtype), copy=True)
        return x.to(self.dtype if x.is_floating_point() and not self.handling.keeps_inputs else x.dtype, copy=True)

    def training_precision(self) -> AbstractContextManager[Any]:
        """Only training uses bfloat16, so that a score is that of the exported model."""
        return torch.autocast(self.device.type, torch.bfloat16) if self.bfloat16 else nullcontext()

    def logits(self, output: Any) -> Tensor:
        logits = getattr(output, "logits", output)
        if not isinstance(logits, Tensor):
            raise TypeError(f"the model must return a tensor of class scores, not a {type(output).__name__}")
        return logits.to(torch.promote_types(logits.dtype, self.dtype))

    def score(self, model: Callable[[Tensor], Any], loss: Loss, split: Split, size: int) -> Tensor:
        """The loss and the accuracy. Every piece holds `size` examples: many models cannot take a single one."""
        count, pieces = len(split.y), []
        for start in range(0, count, size):
            x = split.x[start : start + size]
            filled = x if len(x) == size else x[torch.arange(size, device=x.device) % len(x)]
            pieces.append(self.logits(model(self.inputs(self.send(filled))))[: len(x)])
        logits, y = torch.cat(pieces), self.send(split.y)
        correct, labelled = count_correct(logits, y)
        return torch.stack([loss(logits, y.clone()).to(logits.dtype), correct.to(logits.dtype) / labelled])


def count_correct(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """How many examples are classed rightly, and how many have a class."""
    return (logits.argmax(1) == y).sum(), (y != IGNORED).sum()


def _cross_entropy_of_some(logits: Tensor, y: Tensor) -> Tensor:
    """torch's mean would be NaN for a batch in which every label is ignored."""
    return nn.functional.cross_entropy(logits, y, reduction="sum") / (y != IGNORED).sum().clamp(min=1)


def is_double(model: nn.Module) -> bool:
    return {p.dtype for p in model.parameters() if p.is_floating_point()} == {torch.float64}


def _in_precision(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Tensors are only widened, unless a wholly double model is to train in less. `to` would drop imaginary parts."""
    narrowed = is_double(model)

    def convert(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point() and narrowed:
            return tensor.to(dtype)
        is_inexact = tensor.is_floating_point() or tensor.is_complex()
        return tensor.to(torch.promote_types(tensor.dtype, dtype)) if is_inexact else tensor

    return model._apply(convert)
