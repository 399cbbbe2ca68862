"""One trial's progress: its curves, its best epoch and its state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from objectives.metrics import ACCURACY
from objectives.optimizers.rule import Rule
from objectives.optimizers.schedules import rule_arguments
from objectives.training.snapshot import Kept
from objectives.training.task import Task

# A loss, as a share of that of guessing: within the first it has learnt nothing, and below the second something.
NOTHING_LEARNT, SOMETHING_LEARNT = 0.02, 0.2


@dataclass(frozen=True)
class Epoch:
    train_loss: float
    train_accuracy: float
    validation: Sequence[float]  # the loss, the accuracy, and the user's metric if there is one
    scalars: dict[str, float]  # the rule's, as they were during the epoch's last step
    tallies: dict[str, list[float]]


@dataclass
class Run:
    task: Task
    rule: Rule
    seed: tuple[int, ...]
    hyperparameters: dict[str, Any]
    curves: dict[str, list[float | None]] = field(default_factory=dict)  # None stands for NaN and infinity
    tallies: dict[str, list[float]] = field(default_factory=dict)
    best_epoch: int | None = None
    state: Kept | None = None  # as at the end of the last whole epoch
    best: Kept | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """The hyperparameters that the rule itself takes."""
        return rule_arguments(self.hyperparameters)

    @property
    def epoch(self) -> int:
        return len(self.curves.get("val_loss", ()))

    @property
    def metric_curve(self) -> list[float | None]:
        return self.curves.get(self.task.metric.on_validation, [])

    @property
    def finished(self) -> bool:
        return self.epoch >= self.task.epochs or (self.epoch > 0 and self.curves["val_loss"][-1] is None)

    @property
    def diverged(self) -> bool:
        """Its loss stopped being a number; or, having blown up or once learnt, it ended no better than guessing.

        That is on the training examples too: a validation loss that rises alone is overfitting.
        """
        guess, training, validation = self.task.traits.guess_loss, self.curves["train_loss"], self.curves["val_loss"]
        if validation[-1] is None:
            return True
        losses = [math.inf if loss is None else loss for loss in training + validation]
        blew_up = max(losses) > guess + abs(guess)
        learnt = min(losses) < guess - SOMETHING_LEARNT * abs(guess)
        last = min(losses[len(training) - 1], validation[-1])
        return last >= guess - NOTHING_LEARNT * abs(guess) and (blew_up or learnt)

    @property
    def capped(self) -> bool:
        """It diverged without ever beating a guess, so that its value is a guess's and not an arbitrary large one."""
        best = self.metric_curve[self.best_epoch - 1] if self.best_epoch else None
        return best is None or (self.diverged and self.task.metric.beats(self.task.guess, best))

    @property
    def value(self) -> float:
        measured = (value for value in self.metric_curve if value is not None)
        return self.task.guess if self.capped else self.task.metric.best(measured)

    def record(self, epoch: Epoch, state: Kept) -> None:
        point: dict[str, float | None] = {"train_loss": epoch.train_loss}
        if ACCURACY in self.task.metrics:
            point["train_accuracy"] = epoch.train_accuracy
        for metric, found in self.task.by_metric(epoch.validation).items():
            point[metric.on_validation] = found if math.isfinite(epoch.validation[0]) else None
        for name, value in (point | self.rule.curves(epoch.scalars, epoch.tallies)).items():
            finite = value is not None and math.isfinite(value)
            self.curves.setdefault(name, []).append(float(f"{value:.7g}") if finite else None)
        for name, counts in epoch.tallies.items():
            self.tallies[name] = [a + b for a, b in zip(counts, self.tallies.get(name, [0] * len(counts)), strict=True)]
        self.state = state
        now, before = self.metric_curve[-1], self.metric_curve[self.best_epoch - 1] if self.best_epoch else None
        if now is not None and (before is None or self.task.metric.beats(now, before)):
            self.best_epoch, self.best = self.epoch, state.without_optimizer()

    def figures(self) -> dict[str, Any]:
        """The validation figures of the best epoch, and the rule's own."""
        names = [metric.on_validation for metric in self.task.metrics]
        best = {name: self.curves[name][self.best_epoch - 1] for name in names} if self.best_epoch else {}
        return best | self.rule.summary(self.tallies, self.hyperparameters)
