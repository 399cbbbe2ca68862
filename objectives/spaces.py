"""Search spaces, and the map between a parameter's values and [0, 1]. Importable without torch.

A parameter named `one_minus_x` is how x is sampled when its values near 1 matter most. Users write and read x.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_COMPLEMENT = "one_minus_"
BATCH_SIZE, OF_THE_MODEL = "batch_size", "model."


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = True
    integer: bool = False
    step: float | None = None

    @property
    def spacing(self) -> float | None:
        return self.step or (1 if self.integer else None)

    @property
    def _ends(self) -> tuple[float, float]:
        half_cell = (self.spacing or 0) / 2  # so that the first and last values get a whole cell each
        return self.low - half_cell, self.high + half_cell

    def at(self, unit: float) -> float:
        """The value that a uniform draw in [0, 1] stands for."""
        low, high = self._ends
        value = low * (high / low) ** unit if self.log else low + (high - low) * unit
        if self.spacing:
            value = self.low + round((value - self.low) / self.spacing) * self.spacing
        value = min(max(value, self.low), self.high)
        return round(value) if self.integer else float(value)

    def position(self, value: float) -> float:
        """The inverse of `at`."""
        low, high = self._ends
        return math.log(value / low) / math.log(high / low) if self.log else (value - low) / (high - low)


@dataclass(frozen=True)
class Choices:
    values: tuple[Any, ...]

    def at(self, unit: float) -> Any:
        return self.values[min(int(unit * len(self.values)), len(self.values) - 1)]

    def position(self, value: Any) -> float:
        # By their spelling, since 1 == True and NaN != NaN.
        return ([repr(choice) for choice in self.values].index(repr(value)) + 0.5) / len(self.values)


@dataclass(frozen=True)
class NamedSets:
    """Whole lists of numbers, whose names become one categorical parameter."""

    sets: dict[str, list[float]]

    def at(self, unit: float) -> str:
        return Choices(tuple(self.sets)).at(unit)


@dataclass(frozen=True)
class Space:
    tuned: dict[str, Range | NamedSets | Choices]
    fixed: dict[str, Any] = field(default_factory=dict)

    def at(self, units: list[float]) -> dict[str, Any]:
        return {name: axis.at(unit) for (name, axis), unit in zip(self.tuned.items(), units, strict=False)}

    def values(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter as users know it, given the tuned ones as Optuna holds them."""
        lists = {name: axis.sets[params[name]] for name, axis in self.tuned.items() if isinstance(axis, NamedSets)}
        return readable(self.fixed | dict(params) | lists)


def is_of_the_task(name: str) -> bool:
    """And not of the optimizer."""
    return name == BATCH_SIZE or name.startswith(OF_THE_MODEL)


def users_name(name: str) -> str:
    return name.removeprefix(_COMPLEMENT)


def is_complement(name: str) -> bool:
    return name != users_name(name)


def other_form(name: str, value: Any) -> Any:
    """From a parameter's sampled value to the one that users know, or back."""
    return 1 - value if is_complement(name) else value


def readable(params: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters as users know them: β, not 1 − β."""
    return {users_name(name): other_form(name, value) for name, value in params.items()}
