"""A study's finished trials as arrays, whether they ran to the end, were stopped or failed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial

from study.analysis.axes import Axis
from study.config.errors import InputError
from study.records.studies import StudyRecord
from study.records.trials import TrialRecord

LEAST_TRIALS, LEAST_ENDS = 10, 4
AMPLE_PER_PARAMETER = 10  # Loeppky, Sacks and Welch, "Choosing the Sample Size of a Computer Experiment", 2009


class TooFewTrialsError(InputError):
    """There is not yet enough to fit a surrogate to."""


@dataclass(frozen=True)
class Scale:
    """From the metric's own units to scores, for which lower is better."""

    metric: str
    sign: float
    log: bool = False
    unit: float = 1.0  # so that squares of a foreign study's values cannot overflow

    @property
    def name(self) -> str:
        return f"log {self.metric}" if self.log else self.metric

    def score(self, values: Any) -> Any:
        return self.sign * (np.log(np.maximum(values, 1e-12)) if self.log else values / self.unit)

    def value(self, scores: Any) -> Any:
        return np.exp(self.sign * scores) if self.log else self.sign * self.unit * scores


@dataclass(frozen=True)
class Census:
    """Of all the finished trials, modelled or not."""

    complete: int
    stopped: int
    failed: int
    diverged: int
    infeasible: int
    strays: int  # drawn from outside the ranges of the rest
    best: float | None  # among the feasible

    @property
    def total(self) -> int:
        return self.complete + self.stopped + self.failed


@dataclass(frozen=True, eq=False)
class Sample:
    axes: tuple[Axis, ...]
    constant: tuple[str, ...]
    dependent: bool  # whether some range depends on another parameter
    scale: Scale
    record: StudyRecord | None  # None for a study that is not ours
    census: Census
    cap: float  # the score that stands for any worse
    exploded: int
    # For each trial:
    trials: tuple[FrozenTrial, ...]
    records: tuple[TrialRecord, ...]
    positions: np.ndarray  # trials × axes
    active: np.ndarray  # trials × axes: False where a conditional parameter was not drawn
    scores: np.ndarray  # NaN unless it ran to the end
    curves: tuple[dict[int, float], ...]  # scores by step
    stopped: np.ndarray
    failed: np.ndarray
    diverged: np.ndarray
    violations: np.ndarray  # the largest of its constraints, which it keeps to if that is at most 0; NaN with none
    searched: np.ndarray  # drawn by an adaptive sampler
    confirming: np.ndarray

    @property
    def least(self) -> int:
        return least_trials(self.axes)

    @property
    def ample(self) -> int:
        return AMPLE_PER_PARAMETER * (len(self.axes) + 1)

    @property
    def is_ample(self) -> bool:
        return len(self.trials) >= self.ample

    @property
    def infeasible(self) -> np.ndarray:
        return self.violations > 0

    @property
    def values(self) -> np.ndarray:
        return self.scale.value(self.scores)

    def only(self, rows: np.ndarray) -> "Sample":
        arrays = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        tuples = {name: tuple(getattr(self, name)[row] for row in rows) for name in ("trials", "records", "curves")}
        return replace(self, **arrays, **tuples)  # type: ignore[arg-type]

    def position_of(self, params: Mapping[str, Any]) -> np.ndarray:
        return np.array([axis.position(params[axis.name]) if axis.name in params else 0.5 for axis in self.axes])

    def params_at(self, point: np.ndarray) -> dict[str, Any]:
        return {axis.name: axis.value(float(position)) for axis, position in zip(self.axes, point, strict=True)}

    def curve_of(self, values: Mapping[int, float]) -> dict[int, float]:
        return {step: min(float(self.scale.score(v)), self.cap) for step, v in values.items() if math.isfinite(v)}


def least_trials(axes: Sequence[Axis]) -> int:
    """Enough for a parabola along each axis."""
    return max(LEAST_TRIALS, 2 * len(axes) + 2)
