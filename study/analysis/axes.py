"""A parameter as a coordinate in [0, 1] along which the survey is uniform, and as its reader knows it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from objectives.spaces import Choices, Range, is_complement, other_form, users_name

NODES = 97


def number(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e6 else f"{value:.3g}"


@dataclass(frozen=True)
class Axis:
    name: str
    domain: Range | Choices
    symbol: str | None = None  # the paper's

    @property
    def choices(self) -> tuple[Any, ...]:
        return self.domain.values if isinstance(self.domain, Choices) else ()

    @property
    def complement(self) -> bool:
        """Whether 1 − x is sampled for a reader who thinks of x."""
        return is_complement(self.name) and not self.choices

    @property
    def label(self) -> str:
        return self.symbol or (users_name(self.name) if self.complement else self.name)

    @property
    def levels(self) -> int | None:
        """How many values there are, when they are few enough to list."""
        domain = self.domain
        if isinstance(domain, Choices):
            return len(domain.values)
        count = round((domain.high - domain.low) / domain.spacing) + 1 if domain.spacing else math.inf
        return int(count) if count <= NODES else None

    def position(self, value: Any) -> float:
        return self.domain.position(value)

    def value(self, position: float) -> Any:
        """The value that Optuna would hold."""
        return self.domain.at(position)

    def text(self, position: float) -> str:
        value = self.value(position)
        if self.choices or isinstance(value, int):
            return str(value)
        return f"{other_form(self.name, float(f'{value:.2g}')):.10g}" if self.complement else number(value)

    def _steps(self, count: int, offset: float) -> np.ndarray:
        assert isinstance(self.domain, Range) and self.domain.spacing
        return np.array([self.position(self.domain.low + self.domain.spacing * (i + offset)) for i in range(count)])

    @cached_property
    def nodes(self) -> np.ndarray:
        if self.choices:
            return np.array([self.position(choice) for choice in self.choices])
        return self._steps(self.levels, 0) if self.levels else np.linspace(0, 1, NODES)

    @cached_property
    def weights(self) -> np.ndarray:
        """The chance that a uniform draw falls to each node."""
        if self.levels and not self.choices:
            return np.diff(self._steps(self.levels + 1, -0.5))
        return np.diff(np.r_[0, (self.nodes[1:] + self.nodes[:-1]) / 2, 1])


def union_domain(kinds: Sequence[BaseDistribution], seen: Sequence[Any]) -> Range | Choices | None:
    """What spans every range that a parameter has had, or None if it has only ever had one value.

    Nothing can be said of a category that was never drawn, so only those in `seen` count.
    """
    distinct = {repr(value): value for value in seen}
    if len(distinct) < 2:
        return None
    listed = [choice for kind in kinds if isinstance(kind, CategoricalDistribution) for choice in kind.choices]
    if listed:
        ordered = {repr(choice): choice for choice in listed if repr(choice) in distinct} | distinct
        return Choices(tuple(ordered.values()))
    ranges: Sequence[Any] = kinds
    low, high = min(kind.low for kind in ranges), max(kind.high for kind in ranges)
    integer = all(isinstance(kind, IntDistribution) for kind in ranges)
    step = ranges[0].step
    if not step or not all(kind.step == step and _on_grid(kind.low - low, step) for kind in ranges):
        step = 1 if integer else None
    log = any(kind.log for kind in ranges) and low > (step or 0) / 2
    return Range(low, high, log, integer, step)


def _on_grid(offset: float, step: float) -> bool:
    return abs(offset / step - round(offset / step)) < 1e-8
