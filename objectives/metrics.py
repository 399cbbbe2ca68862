"""The figures by which a trial can be judged. Importable without torch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    name: str
    minimize: bool
    log: bool  # it shrinks by factors, so its logarithm is what is analysed
    is_share: bool  # of the examples, so it is shown in per cent and moves in steps of one example
    guess: Callable[[float, int], float]  # for a model that has learnt nothing, given its loss and the classes

    @property
    def sign(self) -> int:
        """Multiplied by this, lower is better."""
        return 1 if self.minimize else -1

    @property
    def label(self) -> str:
        return f"validation {self.name}"

    @property
    def on_validation(self) -> str:
        """The name of its curve, and of the trial's attribute."""
        return f"val_{self.name}"

    @property
    def on_test(self) -> str:
        return f"test_{self.name}"

    def beats(self, value: float, other: float) -> bool:
        return self.sign * value < self.sign * other

    def best(self, values: Iterable[float]) -> float:
        return min(values) if self.minimize else max(values)

    def show(self, value: float) -> str:
        return f"{value:.2%}" if self.is_share else f"{value:.4f}"


LOSS = Metric("loss", minimize=True, log=True, is_share=False, guess=lambda loss, classes: loss)
ACCURACY = Metric("accuracy", minimize=False, log=False, is_share=True, guess=lambda loss, classes: 1 / classes)
METRICS = {metric.name: metric for metric in (ACCURACY, LOSS)}
