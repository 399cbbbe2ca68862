"""The search space of each optimizer. Importable without torch.

A parameter named `one_minus_x` is how x is sampled when its values near 1 matter most. Users write and read x.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

MAX_RATES = 64
COMPLEMENT = "one_minus_"
GEOMETRIC_RATES = ("lr_max", "lr_span", "n_rates")
AUTHORS_RATES = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.09, 0.08, 0.07, 0.06, 0.05]


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = True
    integer: bool = False

    def at(self, unit: float) -> float:
        """The value that a uniform draw in [0, 1) stands for."""
        low, high = (self.low - 0.5, self.high + 0.5) if self.integer else (self.low, self.high)
        value = low * (high / low) ** unit if self.log else low + (high - low) * unit
        return min(max(round(value) if self.integer else value, self.low), self.high)


@dataclass(frozen=True)
class NamedSets:
    """Whole sets H, which become one categorical parameter."""

    sets: dict[str, list[float]]

    def at(self, unit: float) -> str:
        return list(self.sets)[int(unit * len(self.sets))]


@dataclass(frozen=True)
class Space:
    tuned: dict[str, Range | NamedSets]
    fixed: dict[str, Any] = field(default_factory=dict)

    def hyperparameters(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """What the rule is started with, given the values of the tuned parameters."""
        values = dict(readable(self.fixed | dict(params)))
        if isinstance(named := self.tuned.get("rates"), NamedSets):
            values["rates"] = named.sets[values["rates"]]
        if "lr_max" in values:
            top, span, count = (values.pop(name) for name in GEOMETRIC_RATES)
            values["rates"] = [top / span ** (i / max(count - 1, 1)) for i in reversed(range(count))]
        if "rates" in values:
            values["learning_rates"] = values.pop("rates")
        return values

    def to_json(self) -> dict[str, Any]:
        return {"tuned": {name: asdict(axis) for name, axis in self.tuned.items()}, "fixed": self.fixed}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Space":
        tuned = {name: NamedSets(**axis) if "sets" in axis else Range(**axis) for name, axis in stored["tuned"].items()}
        return cls(tuned, stored["fixed"])


def readable(params: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters as users know them: β, not 1 − β."""
    return {name.removeprefix(COMPLEMENT): 1 - v if name.startswith(COMPLEMENT) else v for name, v in params.items()}


def milestones(epochs: int) -> tuple[int, int]:
    """The epochs after which the baselines multiply their rate by `decay`: 30 and 70 of 100."""
    return math.ceil(3 * epochs / 10), math.ceil(7 * epochs / 10)


@dataclass(frozen=True)
class Method:
    """An optimizer, as far as a study needs to know it."""

    space: Space
    untuned: dict[str, Any]  # the hyperparameters that one would use with no search
    passes: int  # a step's cost, where a forward pass is 1 and a backward pass 2
    baseline: bool = False


_RATES = {"lr_max": Range(1e-2, 3), "lr_span": Range(1.5, 300), "n_rates": Range(2, 16, integer=True)}
_DECAY = Range(0.05, 1, log=False)

METHODS = {
    "sgd-sa": Method(
        Space({"t0": Range(1e-4, 1e3), "alpha": Range(0.3, 0.99, log=False), **_RATES}),
        # The authors' code divides the mean loss by its batch of 512 again, so its T0 = 1 is 512 here.
        {"t0": 512.0, "alpha": 0.97, "learning_rates": AUTHORS_RATES},
        passes=4,
    ),
    "sgd-g2": Method(
        Space({"one_minus_beta": Range(1e-3, 1), "h0": Range(1e-6, 1)}, {"safeguard": True}),
        {"beta": 0.9, "h0": 1e-6},
        passes=6,
    ),
    "srk": Method(Space({"lr": Range(3e-3, 3), "decay": _DECAY}), {"lr": 0.1, "decay": 1.0}, passes=6),
    "random-rate": Method(Space({**_RATES}), {"learning_rates": AUTHORS_RATES}, passes=3),
    "sgd": Method(Space({"lr": Range(3e-3, 3), "decay": _DECAY}), {"lr": 0.1, "decay": 0.1}, passes=3, baseline=True),
    "momentum": Method(
        Space({"lr": Range(1e-3, 1), "one_minus_momentum": Range(1e-2, 0.5), "decay": _DECAY}),
        {"lr": 0.01, "momentum": 0.9, "decay": 1.0},
        passes=3,
        baseline=True,
    ),
    "adam": Method(
        Space({"lr": Range(1e-4, 1e-1), "one_minus_beta1": Range(1e-2, 0.5), "decay": _DECAY}),
        {"lr": 1e-3, "beta1": 0.9, "decay": 1.0},
        passes=3,
        baseline=True,
    ),
}
