"""Everything that a trial's value depends on, apart from its data, optimizer and seed."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from objectives.factories import Source, resolve
from objectives.metrics import LOSS, Metric
from objectives.models import ModelSpec

Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Traits:
    """What a trial run of the model showed."""

    n_weights: int
    flops: int  # of one example's forward pass
    activations: int  # numbers that one example's forward pass produces
    convolutional: bool
    channels_last: bool  # it has convolutions, and runs with their weights in that layout
    draws: bool  # from a global generator, which a pack or a graph could not repeat
    static: bool  # it can run under vmap, so no Python branch of its own depends on a tensor's value
    guess_loss: float
    signature: tuple[float, ...]  # seeded outputs, which change when the user's code does


@dataclass(frozen=True)
class Task:
    model_spec: ModelSpec
    traits: Traits
    epochs: int
    batch_size: int
    loss: Source | None = None
    metric: Metric = LOSS
    precision: str = "float32"
    augment: bool = False

    @property
    def builtin(self) -> bool:
        return self.model_spec.builtin and self.loss is None

    @property
    def guess(self) -> float:
        """The metric's value for a model that has learnt nothing."""
        return self.metric.guess(self.traits.guess_loss, self.model_spec.num_classes)


def load_loss(source: Source | None, device: torch.device) -> Loss:
    if source is None:
        return nn.functional.cross_entropy
    found = resolve(source)
    loss = found() if isinstance(found, type) else found
    return loss.to(device) if isinstance(loss, nn.Module) else loss
