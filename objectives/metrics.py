"""The figures by which a trial can be judged. Importable without torch."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial


@dataclass(frozen=True)
class Metric:
    name: str
    minimize: bool
    log: bool  # it shrinks by factors, so its logarithm is what is analysed
    is_share: bool  # of the examples, so it is shown in per cent and moves in steps of one example
    guess: Callable[[float, int], float] = field(
        compare=False
    )  # for a model that has learnt nothing, given its loss and the classes
    is_own: bool = False  # the user's, whose name could be anything, and so is not in its attributes' names
    is_validated: bool = True  # by us, on the validation split

    @property
    def sign(self) -> int:
        """Multiplied by this, lower is better."""
        return 1 if self.minimize else -1

    @property
    def label(self) -> str:
        return f"validation {self.name}" if self.is_validated else self.name

    @property
    def on_validation(self) -> str:
        """The name of its curve, and of the trial's attribute."""
        return f"val_{self._key}"

    @property
    def on_test(self) -> str:
        return f"test_{self._key}"

    @property
    def _key(self) -> str:
        return "metric" if self.is_own else self.name

    def beats(self, value: float, other: float) -> bool:
        return self.sign * value < self.sign * other

    def best(self, values: Iterable[float]) -> float:
        return min(values) if self.minimize else max(values)

    def show(self, value: float) -> str:
        return f"{value:.2%}" if self.is_share else f"{value:.3e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"


LOSS = Metric("loss", minimize=True, log=True, is_share=False, guess=lambda loss, classes: loss)
ACCURACY = Metric("accuracy", minimize=False, log=False, is_share=True, guess=lambda loss, classes: 1 / classes)
METRICS = {metric.name: metric for metric in (ACCURACY, LOSS)}


def _given(guess: float, loss: float, classes: int) -> float:
    return guess


def own_metric(name: str, minimize: bool, guess: float) -> Metric:
    return Metric(name, minimize, log=False, is_share=False, guess=partial(_given, guess), is_own=True)


def objective_value(minimize: bool, name: str = "objective value") -> Metric:
    """What the user's own objective returns."""
    return replace(own_metric(name, minimize, math.nan), is_validated=False)


def reported(judged_by: Metric, regression: bool) -> tuple[Metric, ...]:
    """All that a task's trials measure."""
    usual = (LOSS,) if regression else (ACCURACY, LOSS)
    return (judged_by, *usual) if judged_by.is_own else usual
