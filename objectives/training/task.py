"""Everything that a trial's value depends on, apart from its data, optimizer and seed."""

from dataclasses import dataclass

import torch

from objectives.data import Data
from objectives.factories import Source
from objectives.metrics import LOSS, Metric
from objectives.models import ModelSpec
from objectives.training.runner import Handling, ModelRunner


@dataclass(frozen=True)
class Traits:
    """What a trial run of the model showed."""

    handling: Handling
    n_weights: int
    outputs: int  # scores for each example
    flops: int  # of one example's forward pass
    activations: int  # numbers that one example's forward pass produces
    convolutional: bool
    double: bool  # all its parameters are
    sparse: bool  # some of its gradients are
    strays: bool  # it computes with weights that are not among its parameters
    obstacle: str | None  # something that the fast path would not reproduce
    guess_loss: float
    # These change when the user's code does:
    signature: tuple[float, ...]  # seeded outputs
    response: tuple[float, ...]  # the same at other weights, where a layer that starts at zero hides nothing
    parameters: str  # a digest of their names and shapes, and of which ones train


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
    average: bool = False  # what is validated and kept is a running average of the weights

    @property
    def builtin(self) -> bool:
        return self.model_spec.builtin and self.loss is None

    @property
    def guess(self) -> float:
        return self.guess_of(self.metric)

    def guess_of(self, metric: Metric) -> float:
        """Its value for a model that has learnt nothing."""
        return metric.guess(self.traits.guess_loss, self.model_spec.num_classes)

    def runner(self, data: Data, device: torch.device) -> ModelRunner:
        return ModelRunner(self.model_spec, data, device, self.precision, self.traits.handling)
