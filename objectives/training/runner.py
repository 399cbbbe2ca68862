"""Builds the user's module, feeds it and scores it: all that the trainers and the probe do to it alike."""

import copy
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from objectives.data import Data
from objectives.data.splits import AnySplit
from objectives.data.streamed import each_tensor
from objectives.factories import Source, resolve
from objectives.models import ModelSpec
from objectives.randomness import seeded
from objectives.training.scoring import Layout, Scoring, is_plain_output, main_output

Loss = Callable[[Any, Tensor], Tensor]  # of what the model returned, and the labels
FEW_EXAMPLES = 4


@dataclass(frozen=True)
class Handling:
    """What a model turned out to need."""

    channels_last: bool = False  # it has convolutions, and runs with their weights in that layout
    keeps_inputs: bool = False  # it takes double-precision inputs as they are
    least_batch: int = FEW_EXAMPLES  # or the batch size, for a model that takes no other
    unpacks: bool = True  # a dict or tuple of inputs becomes its arguments
    layout: Layout = "second"


class ModelRunner:
    def __init__(self, spec: ModelSpec, data: Data, device: torch.device, precision: str, handling: Handling) -> None:
        self.spec, self.data, self.device, self.handling = spec, data, device, handling
        self.dtype = torch.float64 if precision == "float64" else torch.float32
        self.bfloat16 = precision == "bfloat16"
        self.scoring = Scoring(handling.layout, data.has_ignored)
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
                x, _ = next(self.data.train.pieces(self.handling.least_batch, torch.device("cpu")))
                model.eval()
                self.call(model, self.inputs(each_tensor(Tensor.cpu, x), tuple(t.cpu() for t in self.scaling)))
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
            return lambda output, y: self.scoring.default_loss(self.logits(output), y)
        found = resolve(source)
        own = found() if isinstance(found, type) else found
        own = _in_precision(copy.deepcopy(own), self.dtype).to(self.device) if isinstance(own, nn.Module) else own

        def loss(output: Any, y: Tensor) -> Tensor:
            given = self.logits(output) if is_plain_output(output) else each_tensor(self._widened, output)
            return own(given, self.scoring.for_own_loss(given, y))

        return loss

    def call(self, model: Callable[..., Any], x: Any) -> Any:
        if isinstance(x, Tensor) or not self.handling.unpacks:
            return model(x)
        return model(**x) if isinstance(x, dict) else model(*x)

    def inputs(self, x: Any, scaling: tuple[Tensor, ...] | None = None) -> Any:
        """Always new tensors, so that a model that writes into its input cannot alter the data."""
        if not isinstance(x, Tensor):
            return each_tensor(self.inputs, x)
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
        return self._widened(main_output(output))

    def _widened(self, tensor: Tensor) -> Tensor:
        return tensor.to(torch.promote_types(tensor.dtype, self.dtype)) if tensor.is_floating_point() else tensor

    def score(
        self, model: Callable[..., Any], loss: Loss, split: AnySplit, size: int, metric: Source | None = None
    ) -> Tensor:
        """The loss, the accuracy, and the user's metric if there is one.

        A loss need not be a plain mean, so it sees the whole split; but not where each example has many labels.
        """
        outputs, labels, sums = [], [], []
        for x, y in split.pieces(size, self.device):
            output = self.call(model, self.inputs(each_tensor(self.send, x)))
            output = self.logits(output) if is_plain_output(output) else output
            output, y = each_tensor(partial(_first, len(y)), output), self.send(y)
            by_batch = y.ndim > 1 or not isinstance(output, Tensor)
            if metric or not by_batch:
                outputs.append(self.logits(output))
                labels.append(y)
            if by_batch:
                sums.append(self._sums(output, y, loss))
        total_loss, correct, labelled = (
            torch.stack(sums).sum(0) if sums else self._sums(torch.cat(outputs), torch.cat(labels), loss)
        )
        figures = [total_loss / labelled, correct / labelled]
        if metric:
            figures.append(total_loss.new_tensor(self.measure(metric, torch.cat(outputs), torch.cat(labels))))
        return torch.stack(figures)

    def measure(self, metric: Source, outputs: Tensor, y: Tensor) -> float:
        """On the host, where scikit-learn's functions work, and in the targets' own units."""
        outputs, y = outputs.detach().cpu(), y.cpu()
        if self.data.target_scale:
            mean, std = (y.new_tensor(values) for values in self.data.target_scale)
            outputs, y = ((t.reshape(len(t), -1) * std + mean).reshape(t.shape) for t in (outputs, y))
        return float(resolve(metric)(outputs, y)) if outputs.isfinite().all() else math.nan

    def _sums(self, output: Any, y: Tensor, loss: Loss) -> Tensor:
        correct, labelled = self.scoring.count_correct(self.logits(output), y)
        weighted = torch.where(labelled > 0, loss(output, y.clone()).double() * labelled, 0)
        return torch.stack([weighted, correct.double(), labelled.double()])


def _first(count: int, tensor: Tensor) -> Tensor:
    return tensor[:count] if tensor.ndim else tensor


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
