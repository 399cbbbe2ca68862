"""What a study needs to know of an optimizer, without importing torch."""

import importlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from objectives.factories import Source
from objectives.spaces import Range, Space

if TYPE_CHECKING:
    from objectives.optimizers.rule import Rule

MAX_RATES = 64


@dataclass(frozen=True)
class Limit:
    """The values that a user may give a parameter."""

    holds: Callable[[float], bool]
    words: str


@dataclass(frozen=True)
class ListParameter:
    """A list of rates that users may give in full, in place of the parameters that would generate it."""

    name: str
    replaces: tuple[str, ...]


@dataclass(frozen=True)
class Snippet:
    """The lines of PyTorch that an export holds."""

    imports: str
    arguments: str
    construction: str
    after_epoch: str = "lambda: None"
    takes_model: bool = False  # and not its parameters


@dataclass(frozen=True)
class Series:
    key: str  # among a trial's curves or attributes
    label: str
    is_share: bool = False  # otherwise it is drawn on a log scale


@dataclass(frozen=True)
class Chart:
    """Inner workings of the best trials: curves by epoch, or one list among their attributes against another."""

    key: str
    title: str
    subtitle: str
    panels: tuple[Series, ...]
    against: Series | None = None
    start: str | None = None  # the parameter that is the curve's value at epoch 0


@dataclass(frozen=True)
class Departure:
    """A way in which our version leaves the published rule."""

    cause: str
    attribute: str  # of a trial: the share of its steps in which it did


@dataclass(frozen=True)
class Optimizer:
    module: str  # its file in this package, which holds its RULE
    space: Space
    untuned: dict[str, Any]  # the hyperparameters that one would use with no search
    passes: int  # a step's cost, where a forward pass is 1 and a backward pass 2
    snippet: Snippet
    baseline: bool = False
    optional: Mapping[str, Range] = field(default_factory=dict)  # parameters that only a user's table brings in
    switches: tuple[str, ...] = ()  # settings of a launch that are fixed parameters
    limits: Mapping[str, Limit] = field(default_factory=dict)  # any other parameter must be positive
    listed: ListParameter | None = None
    arguments: Callable[[dict[str, Any]], dict[str, Any]] = dict  # from the space's values to the rule's arguments
    featured: tuple[str, ...] = ()  # hyperparameters that are also attributes of a trial, where stock tools show them
    columns: tuple[str, ...] = ()  # attributes of a trial that an export lists
    symbols: Mapping[str, str] = field(default_factory=dict)  # the paper's
    pairs: tuple[tuple[str, str], ...] = ()  # parameters that are always mapped together
    charts: tuple[Chart, ...] = ()
    departure: Departure | None = None
    source: Source | None = None  # an outside optimizer's class, which only the user's own settings can give

    @property
    def rule(self) -> "Rule":
        module = importlib.import_module(f"{__package__}.{self.module}")
        return module.rule_of(self.source) if self.source else module.RULE

    def hyperparameters(self, space: Space, params: Mapping[str, Any]) -> dict[str, Any]:
        """What the rule is started with, given the values of the tuned parameters."""
        return self.arguments(space.values(params))

    def example(self, space: Space) -> dict[str, Any]:
        """The hyperparameters at the middle of a space."""
        return self.hyperparameters(space, space.at([0.5] * len(space.tuned)))


def milestones(epochs: int) -> tuple[int, int]:
    """The epochs after which the baselines multiply their rate by `decay`: 30 and 70 of 100."""
    return math.ceil(3 * epochs / 10), math.ceil(7 * epochs / 10)
