"""Everything that a trial's value depends on, apart from its data, optimizer and seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from objectives.data import Data
from objectives.factories import Source
from objectives.metrics import ACCURACY, LOSS, Metric, reported
from objectives.models import ModelSpec
from objectives.spaces import BATCH_SIZE, OF_THE_MODEL, is_of_the_task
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
    recurrent: bool
    double: bool  # all its parameters are
    sparse: bool  # some of its gradients are
    strays: bool  # it computes with weights that are not among its parameters
    obstacle: str | None  # something that the fast path would not reproduce
    guess_loss: float
    guess_metric: float  # of the user's own, if there is one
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
    metric_source: Source | None = None

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return reported(self.metric, regression=self.traits.handling.layout == "numbers")

    def by_metric(self, figures: Sequence[float]) -> dict[Metric, float]:
        """Of what `ModelRunner.score` gives."""
        named = zip(dict.fromkeys((LOSS, ACCURACY, self.metric)), figures, strict=True)
        return {metric: value for metric, value in named if metric in self.metrics}

    def for_trial(self, hyperparameters: Mapping[str, Any]) -> "Task":
        """With the trial's own batch size, and its arguments of the factory."""
        if not any(map(is_of_the_task, hyperparameters)):
            return self
        spec = replace(self.model_spec, arguments=model_arguments(dict(self.model_spec.arguments), hyperparameters))
        return replace(self, model_spec=spec, batch_size=hyperparameters.get(BATCH_SIZE, self.batch_size))

    @property
    def builtin(self) -> bool:
        return self.model_spec.builtin and self.loss is None and self.metric_source is None

    @property
    def guess(self) -> float:
        return self.guess_of(self.metric)

    @property
    def guesses_on_test(self) -> dict[str, float]:
        """The test figures of a run that has none of its own."""
        return {metric.on_test: self.guess_of(metric) for metric in self.metrics}

    def guess_of(self, metric: Metric) -> float:
        """Its value for a model that has learnt nothing."""
        return metric.guess(self.traits.guess_loss, self.model_spec.num_classes)

    def runner(self, data: Data, device: torch.device) -> ModelRunner:
        return ModelRunner(self.model_spec, data, device, self.precision, self.traits.handling)


def model_arguments(usual: dict[str, Any], hyperparameters: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    given = {name.removeprefix(OF_THE_MODEL): v for name, v in hyperparameters.items() if name.startswith(OF_THE_MODEL)}
    return tuple((usual | given).items())
