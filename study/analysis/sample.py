"""The trials of a study that have a final value, as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from objectives.spaces import users_name
from study.analysis.axes import Axis, union_domain
from study.config.errors import InputError
from study.records.studies import StudyRecord, read_record
from study.records.trials import SEARCH, SURVEY, TrialRecord

MOST_TRIALS = 2000
# Independent uniform draws pass this bound on Kolmogorov's statistic 998 times in 1,000.
EVEN = 1.85


class TooFewTrialsError(InputError):
    """There is not yet enough to fit a surrogate to."""


@dataclass(frozen=True)
class Scale:
    """From the metric's own units to the scale analysed, on which lower is better."""

    metric: str
    sign: float
    log: bool

    @property
    def name(self) -> str:
        return f"log {self.metric}" if self.log else self.metric

    def score(self, values: np.ndarray) -> np.ndarray:
        return self.sign * (np.log(np.maximum(values, 1e-12)) if self.log else values)

    def value(self, scores: Any) -> Any:
        return np.exp(self.sign * scores) if self.log else self.sign * scores


@dataclass(frozen=True, eq=False)
class Sample:
    axes: tuple[Axis, ...]
    scale: Scale
    trials: tuple[FrozenTrial, ...]
    positions: np.ndarray  # trials × axes
    active: np.ndarray  # trials × axes: False where a conditional parameter was not drawn
    values: np.ndarray
    diverged: np.ndarray
    searched: np.ndarray  # drawn by an adaptive sampler, or spared by a pruner
    pruned: int
    constant: tuple[str, ...]
    record: StudyRecord | None  # None for a study that is not ours

    @property
    def guess(self) -> float | None:
        return self.record.definition.guess if self.record else None

    @property
    def scores(self) -> np.ndarray:
        return self.scale.score(self.values)


def read_sample(study: optuna.Study) -> Sample:
    if len(study.directions) != 1:
        raise InputError(f"Study {study.study_name!r} has {len(study.directions)} objectives; the analysis needs one.")
    record = read_record(study.user_attrs)
    everything = study.get_trials(deepcopy=False)
    pruned = [trial.number for trial in everything if trial.state == TrialState.PRUNED]
    trials = _thin([trial for trial in everything if trial.state == TrialState.COMPLETE])
    axes, constant = _axes(trials, record.optimizer.symbols if record else {})
    records = [TrialRecord.read(trial.user_attrs) for trial in trials]

    values = np.array([trial.value for trial in trials], dtype=float)
    finite = np.isfinite(values)
    needed = max(10, 2 * len(axes) + 2)
    if finite.sum() < needed:
        raise TooFewTrialsError(
            f"Too few trials to tell what matters: {finite.sum()} ran to the end with a finite value, "
            f"and the analysis needs at least {needed}."
        )
    if not axes:
        raise TooFewTrialsError("No parameter varies among the finished trials, so there is nothing to analyse.")
    sign = -1.0 if study.direction == optuna.study.StudyDirection.MAXIMIZE else 1.0
    metric = record.metric.label if record else (study.metric_names or ["objective value"])[0]
    flagged = np.array([each.diverged for each in records])

    # The value cannot depend on a parameter that was not drawn, so a random position is as true as any, and it
    # leaves the credit for the switch with the parameter that threw it.
    positions = np.random.default_rng(0).random((len(trials), len(axes)))
    active = np.array([[axis.name in trial.params for axis in axes] for trial in trials])
    for j, axis in enumerate(axes):
        drawn = [
            trial.params[axis.name] if axis.name in trial.params else axis.value(position)
            for trial, position in zip(trials, positions[:, j], strict=True)
        ]
        positions[:, j] = [axis.position(value) for value in drawn]

    return Sample(
        axes=axes,
        scale=Scale(metric, sign, log=bool(record and record.metric.log and (values >= 0).all())),
        trials=tuple(trials),
        positions=positions,
        active=active,
        values=values.clip(values[finite].min(), values[finite].max()),
        diverged=flagged | (sign * values == np.inf),
        searched=_searched(trials, axes, positions, min(pruned, default=len(everything))),
        pruned=len(pruned),
        constant=constant,
        record=record,
    )


def _thin(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    """At most MOST_TRIALS, since a fit's cost is cubic: the first half, which holds the survey, and a spread."""
    if len(trials) <= MOST_TRIALS:
        return trials
    half = MOST_TRIALS // 2
    return trials[:half] + [trials[i] for i in np.linspace(half, len(trials) - 1, half).astype(int)]


def _axes(trials: Sequence[FrozenTrial], symbols: Mapping[str, str]) -> tuple[tuple[Axis, ...], tuple[str, ...]]:
    axes, constant = [], []
    # Sorted, because storages differ in the order they give, and the seeded results must not.
    for name in sorted({name for trial in trials for name in trial.params}):
        holders = [trial for trial in trials if name in trial.params]
        kinds = [trial.distributions[name] for trial in holders]
        if domain := union_domain(kinds, [trial.params[name] for trial in holders]):
            axes.append(Axis(name, domain, symbols.get(users_name(name))))
        else:
            constant.append(name)
    return tuple(axes), tuple(constant)


def _searched(trials: list[FrozenTrial], axes: Sequence[Axis], positions: np.ndarray, first_pruned: int) -> np.ndarray:
    phases = [TrialRecord.read(trial.user_attrs).phase for trial in trials]
    if all(phase in (SURVEY, SEARCH) for phase in phases):
        return np.array(phases) == SEARCH
    # With no record of the phase, the survey is the longest opening run that is unpruned and evenly spread.
    count = sum(trial.number < first_pruned for trial in trials)
    while count > 1 and unevenness(axes, positions[:count]) > EVEN:
        # The search began where the rest of the run is most clearly uneven.
        starts = range(0, count, 1 + count // 100)
        count = max(starts, key=lambda start: unevenness(axes, positions[start:count]))
    return np.arange(len(trials)) >= count


def unevenness(axes: Sequence[Axis], positions: np.ndarray) -> float:
    gaps = []
    for axis, column in zip(axes, positions.T, strict=True):
        cells = np.searchsorted((axis.nodes[1:] + axis.nodes[:-1]) / 2, column)
        shares = np.bincount(cells, minlength=len(axis.nodes)) / len(column)
        gaps.append(abs(np.cumsum(shares - axis.weights)).max())
    return max(gaps) * len(positions) ** 0.5
