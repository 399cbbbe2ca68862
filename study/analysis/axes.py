"""A parameter as a coordinate in [0, 1] along which the survey is uniform, and as its reader knows it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial
from scipy.stats import qmc

from objectives.spaces import Choices, Range, is_complement, other_form, users_name
from study.records.studies import StudyRecord

NODES = 97  # at which functions along a continuous axis are tabulated
STRAY_SHARE = 0.05  # of the trials: a range that no more than these had is not the study's


def number(value: float, resolution: float = 0) -> str:
    """Three significant digits; more if they would hide a change of `resolution`, or the distance from 1."""
    finest = min(step for step in (resolution, abs(1 - value), abs(value) / 100, math.inf) if step > 0)
    digits = min(max(3, math.ceil(math.log10(abs(value) / finest + 1e-300) + 0.5)), 10) if math.isfinite(value) else 3
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e6 else f"{value:.{digits}g}"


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

    def holds(self, params: Mapping[str, Any]) -> bool:
        if self.name not in params:
            return True
        value, domain = params[self.name], self.domain
        if isinstance(domain, Choices):
            return repr(value) in map(repr, domain.values)
        return isinstance(value, int | float) and domain.low <= value <= domain.high

    def grid(self, cells: int) -> np.ndarray:
        return self.nodes if self.choices or len(self.nodes) <= cells + 1 else np.linspace(0, 1, cells + 1)

    def snapped(self, positions: np.ndarray) -> np.ndarray:
        """The positions of the values that these would be drawn as, if there are few."""
        return self.nodes[np.searchsorted(np.cumsum(self.weights)[:-1], positions)] if self.levels else positions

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


def even_points(axes: Sequence[Axis], count: int, rng: np.random.Generator | int = 0) -> np.ndarray:
    """Scrambled Sobol points; `count` is a power of two."""
    units = qmc.Sobol(len(axes), rng=rng).random(count)
    return np.column_stack([axis.snapped(column) for axis, column in zip(axes, units.T, strict=True)])


def line_through(point: np.ndarray, j: int, positions: np.ndarray) -> np.ndarray:
    points = np.tile(point, (len(positions), 1))
    points[:, j] = positions
    return points


def find_axes(trials: Sequence[FrozenTrial], record: StudyRecord | None) -> tuple[tuple[Axis, ...], tuple[str, ...]]:
    """The parameters that vary, and the names of those that do not."""
    symbols, axes, constant = record.optimizer.symbols if record else {}, [], []
    # Sorted, because storages differ in the order they give, and the seeded results must not.
    for name in sorted({name for trial in trials for name in trial.params}):
        holders = [trial for trial in trials if name in trial.params]
        usual = _usual_ranges([trial.distributions[name] for trial in holders])
        holders = [trial for trial in holders if trial.distributions[name] in usual]
        if domain := union_domain(list(usual), [trial.params[name] for trial in holders]):
            axes.append(Axis(name, domain, symbols.get(users_name(name))))
        else:
            constant.append(name)
    return tuple(axes), tuple(constant)


def _usual_ranges(kinds: Sequence[BaseDistribution]) -> dict[BaseDistribution, int]:
    """All of them, unless a few stray trials had ranges of their own."""
    counts = Counter(kinds)
    few = max(2, STRAY_SHARE * len(kinds))
    common = {kind: count for kind, count in counts.items() if count > few}
    return common if common and len(kinds) - sum(common.values()) <= few else counts


def has_dependent_ranges(trials: Sequence[FrozenTrial]) -> bool:
    """A range that was edited changes once or twice. One that depends on another parameter keeps changing."""
    names = {name for trial in trials for name in trial.params}
    ranges = ([trial.distributions[name] for trial in trials if name in trial.params] for name in names)
    return any(sum(a != b for a, b in pairwise(kinds)) > max(4, STRAY_SHARE * len(kinds)) for kinds in ranges)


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
