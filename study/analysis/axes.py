"""A parameter as a coordinate in [0, 1] along which the survey is uniform, and as its reader knows it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

COMPLEMENT = "one_minus_"
SYMBOLS = {"t0": "T0", "alpha": "α", "beta": "β"}
NODES = 97


def number(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e6 else f"{value:.3g}"


@dataclass(frozen=True)
class Axis:
    name: str
    low: float = 0.0
    high: float = 1.0
    log: bool = False
    step: float | None = None
    integer: bool = False
    choices: tuple[Any, ...] = ()
    papers_names: bool = False

    @property
    def complement(self) -> bool:
        """Whether 1 − x is sampled for a reader who thinks of x."""
        return self.name.startswith(COMPLEMENT) and not self.choices

    @property
    def label(self) -> str:
        name = self.name.removeprefix(COMPLEMENT) if self.complement else self.name
        return SYMBOLS.get(name, name) if self.papers_names or self.complement else name

    @property
    def levels(self) -> int | None:
        """How many values there are, when they are few enough to list."""
        if self.choices:
            return len(self.choices)
        count = round((self.high - self.low) / self.step) + 1 if self.step else math.inf
        return int(count) if count <= NODES else None

    def _warp(self, value: Any) -> Any:
        return np.log(value) if self.log else value

    @cached_property
    def _ends(self) -> tuple[float, float]:
        # Samplers give the first and last step a whole cell each.
        pad = (self.step or 0) / 2
        return self._warp(self.low - pad), self._warp(self.high + pad)

    def position(self, value: Any) -> Any:
        if self.choices:
            return ([repr(choice) for choice in self.choices].index(repr(value)) + 0.5) / len(self.choices)
        start, end = self._ends
        return (self._warp(value) - start) / (end - start)

    def value(self, position: float) -> Any:
        """The value that Optuna would hold."""
        if self.choices:
            return self.choices[min(int(position * len(self.choices)), len(self.choices) - 1)]
        start, end = self._ends
        value = start + position * (end - start)
        value = math.exp(value) if self.log else value
        if self.step:
            value = self.low + round((value - self.low) / self.step) * self.step
        value = min(max(value, self.low), self.high)
        return round(value) if self.integer else float(value)

    def text(self, position: float) -> str:
        value = self.value(position)
        if self.choices or self.integer:
            return str(value)
        return f"{1 - float(f'{value:.2g}'):.10g}" if self.complement else number(value)

    @cached_property
    def nodes(self) -> np.ndarray:
        if self.choices:
            return (np.arange(len(self.choices)) + 0.5) / len(self.choices)
        if self.levels and self.step:
            return self.position(self.low + self.step * np.arange(self.levels))
        return np.linspace(0, 1, NODES)

    @cached_property
    def weights(self) -> np.ndarray:
        """The chance that a uniform draw falls to each node."""
        if self.levels and self.step:
            return np.diff(self.position(self.low + self.step * (np.arange(self.levels + 1) - 0.5)))
        return np.diff(np.r_[0, (self.nodes[1:] + self.nodes[:-1]) / 2, 1])


def union_axis(name: str, kinds: Sequence[BaseDistribution], seen: Sequence[Any], papers_names: bool) -> Axis | None:
    """The axis that spans every range a parameter has had, or None if it has only ever had one value.

    Nothing can be said of a category that was never drawn, so only those in `seen` count.
    """
    distinct = {repr(value): value for value in seen}
    if len(distinct) < 2:
        return None
    listed = [choice for kind in kinds if isinstance(kind, CategoricalDistribution) for choice in kind.choices]
    if listed:
        ordered = {repr(choice): choice for choice in listed if repr(choice) in distinct} | distinct
        return Axis(name, choices=tuple(ordered.values()), papers_names=papers_names)
    ranges: Sequence[Any] = kinds
    low, high = min(kind.low for kind in ranges), max(kind.high for kind in ranges)
    integer = all(isinstance(kind, IntDistribution) for kind in ranges)
    step = ranges[0].step
    if not step or not all(kind.step == step and _on_grid(kind.low - low, step) for kind in ranges):
        step = 1 if integer else None
    log = any(kind.log for kind in ranges) and low > (step or 0) / 2
    return Axis(name, low, high, log, step, integer, papers_names=papers_names)


def _on_grid(offset: float, step: float) -> bool:
    return abs(offset / step - round(offset / step)) < 1e-8
