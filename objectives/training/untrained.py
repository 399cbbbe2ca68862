"""What a model gives before it has learnt: the value of guessing, and numbers that change when its code does."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from objectives.data import Split
from objectives.data.splits import sample_of
from objectives.data.streamed import each_tensor
from objectives.errors import TaskError, describe
from objectives.factories import Source
from objectives.training.runner import Loss, ModelRunner
from objectives.training.scoring import Layout

_GUESSED = 64  # examples, where a whole split would be too many


@torch.no_grad()
def guessed_outputs(runner: ModelRunner, output: Any, y: Tensor, whole: bool = False) -> tuple[Any, Tensor]:
    """What a model that has learnt nothing would give, and the labels. `output` is the model's for the labels `y`."""
    valid = runner.data.valid
    if isinstance(output, Tensor) and (whole or y.ndim == 1):
        labels = valid.y if isinstance(valid, Split) and y.ndim == 1 else sample_of(valid, _GUESSED).y
        y = labels if labels.shape[1:] == y.shape[1:] else y
        output = output.new_zeros(len(y), *output.shape[1:])
    if runner.data.regression and isinstance(output, Tensor) and output.numel() == y.numel():
        return y.mean(0).expand_as(y).reshape(output.shape).to(output.dtype), y
    return each_tensor(torch.zeros_like, output), y


def guessed_metric(metric: Source, runner: ModelRunner, guesses: Tensor, y: Tensor, running: str) -> float:
    """With a little noise, since a correlation or an AUC has no value for equal outputs."""
    noise = torch.randn(guesses.shape, generator=torch.Generator().manual_seed(0)).to(runner.dtype)
    wanted = f"{running} must return one finite number for all the (outputs, targets) of a split"
    try:
        guess = runner.measure(metric, guesses + 1e-3 * noise, y)
    except Exception as error:
        raise TaskError(f"{wanted}, but gave {describe(error)}") from error
    if not math.isfinite(guess):
        raise TaskError(f"{wanted}, but gave {guess}")
    return guess


@torch.no_grad()
def signature_of(
    logits: Tensor, model: nn.Module, loss: Loss, like: Any, y: Tensor, layout: Layout
) -> tuple[float, ...]:
    generator = torch.Generator().manual_seed(0)
    scores = each_tensor(lambda t: 8 * torch.rand(t.shape, generator=generator), like)
    if layout == "second" and y.ndim == 1 and isinstance(scores, Tensor):
        # Confident scores, which tell apart losses that agree on an untrained model's.
        scores[torch.arange(len(y)), y.clamp(min=0)] += 8
    kept = torch.tensor(0.0) + sum(buffer.abs().float().sum() for buffer in map(_as_numbers, model.buffers()))
    return finite(
        logits.abs().mean(), logits.std(), kept, loss(each_tensor(lambda t: t.to(logits.dtype), scores), y.clone())
    )


def _as_numbers(buffer: Tensor) -> Tensor:
    return buffer if buffer.is_complex() else buffer.float()


def finite(*values: Tensor) -> tuple[float, ...]:
    return tuple(value.nan_to_num(0, 0, 0).item() for value in values)
