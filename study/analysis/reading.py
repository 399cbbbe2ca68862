"""From Optuna's trials to a sample: which of them count, and with what scores."""

import copy
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from study.analysis.axes import Axis, find_axes, has_dependent_ranges
from study.analysis.sample import LEAST_ENDS, Census, Sample, Scale, TooFewTrialsError, least_trials
from study.config.errors import InputError
from study.records.frozen import in_memory, is_infeasible
from study.records.studies import StudyRecord, read_record
from study.records.trials import CONFIRM, SEARCH, SURVEY, TrialRecord

MOST_TRIALS = 2000  # since a fit's cost is cubic
EVEN = 1.85  # independent uniform draws pass this bound on Kolmogorov's statistic 998 times in 1,000
EXPLODED = 20  # times the spread of the better three quarters: a value further out says nothing by its size


def each_objective(study: optuna.Study) -> list[optuna.Study]:
    """The study itself; or, if it has several objectives, a study of each."""
    if len(study.directions) == 1:
        return [study]
    singles, trials = [], study.get_trials(deepcopy=False)
    for index, direction in enumerate(study.directions):
        name = study.metric_names[index] if study.metric_names else f"objective {index}"
        own = list(map(copy.copy, trials))
        for trial in own:
            trial.values = trial.values and [trial.values[index]]
        singles.append(single := in_memory(f"{study.study_name}, {name}", direction.name == "MINIMIZE", own))
        with warnings.catch_warnings(action="ignore"):  # that it is experimental
            single.set_metric_names([name])
    return singles


def read_sample(study: optuna.Study) -> Sample:
    if len(study.directions) != 1:
        raise InputError(
            f"Study {study.study_name!r} has {len(study.directions)} objectives; analyse `each_objective(study)`."
        )
    sign = -1.0 if study.direction == optuna.study.StudyDirection.MAXIMIZE else 1.0
    scale = Scale((study.metric_names or ["objective value"])[0], sign)
    return make_sample(study.get_trials(deepcopy=False), read_record(study.user_attrs), scale)


def make_sample(
    everything: Sequence[FrozenTrial],
    record: StudyRecord | None,
    scale: Scale,
    most: int = MOST_TRIALS,
    least: int | None = None,
) -> Sample:
    finished = [trial for trial in everything if trial.state.is_finished()]
    records = {trial.number: TrialRecord.of(trial.user_attrs, trial.system_attrs) for trial in finished}
    phased = record or any(one.planned_params is not None for one in records.values())
    # In our studies, a trial with other parameters is a stock tool's, and no sign of a conditional space.
    names = record.space.tuned.keys() if record and record.space else None
    placed = [trial for trial in finished if trial.params and (names is None or trial.params.keys() == names)]
    axes, constant = find_axes(placed, record)
    within = [trial for trial in placed if all(axis.holds(trial.params) for axis in axes)]

    def diverged(trial: FrozenTrial) -> bool:
        return records[trial.number].diverged or (_ended(trial) and scale.sign * (trial.value or 0) == math.inf)

    feasible = [t.value for t in finished if _ended(t) and not is_infeasible(t) and t.value is not None]
    census = Census(
        complete=sum(map(_ended, finished)),
        stopped=sum(map(_stopped, finished)),
        failed=sum(not (_ended(trial) or _stopped(trial)) for trial in finished),
        diverged=sum(map(diverged, finished)),
        infeasible=sum(map(is_infeasible, finished)),
        strays=sum(bool(trial.params) for trial in finished) - len(within),
        best=min(feasible, key=lambda value: scale.sign * value, default=None),
    )
    trials = _thin(within, most, lambda trial: records[trial.number].phase == CONFIRM)
    _check_enough(census, axes, trials, least or least_trials(axes))

    def mask(holds: Any) -> np.ndarray:
        return np.array([bool(holds(trial)) for trial in trials])

    values = np.array([trial.value if _ended(trial) else np.nan for trial in trials], dtype=float)
    finite = values[np.isfinite(values)]
    scale = replace(scale, unit=float(np.median(abs(finite))) or float(abs(finite).max()) or 1.0)
    if record:
        scale = replace(scale, metric=record.metric.label, log=record.metric.log and bool((finite >= 0).all()))
    scores, (floor, worst) = scale.score(values), _ordinary_range(scale.score(finite))
    cap = float(scale.score(record.definition.guess)) if record else math.inf
    cap = cap if cap > np.quantile(scale.score(finite), 0.5) else math.inf
    positions, active = _positions(trials, axes)
    sample = Sample(
        axes=axes,
        constant=constant,
        dependent=has_dependent_ranges(trials),
        scale=scale,
        record=record,
        census=census,
        cap=cap,
        exploded=0 if cap < math.inf else int(((scores > worst) | (scores < floor)).sum()),
        trials=tuple(trials),
        records=tuple(records[trial.number] for trial in trials),
        positions=positions,
        active=active,
        scores=scores.clip(floor, worst if cap == math.inf else cap),
        curves=(),
        stopped=mask(_stopped),
        failed=mask(lambda trial: not (_ended(trial) or _stopped(trial))),
        diverged=mask(diverged),
        violations=np.array([max(trial.constraints.values(), default=np.nan) for trial in trials], dtype=float),
        searched=_searched([records[trial.number].phase for trial in trials], axes, positions),
        confirming=mask(lambda trial: phased and records[trial.number].phase == CONFIRM),
    )
    return replace(sample, curves=_tamed([sample.curve_of(trial.intermediate_values) for trial in trials], cap))


def _ended(trial: FrozenTrial) -> bool:
    return trial.state == TrialState.COMPLETE


def _stopped(trial: FrozenTrial) -> bool:
    """A trial that was pruned with no curve, or on NaN, could not be run: it counts as failed."""
    curve = trial.intermediate_values
    return trial.state == TrialState.PRUNED and bool(curve) and math.isfinite(curve[max(curve)])


def _check_enough(census: Census, axes: Sequence[Axis], trials: Sequence[FrozenTrial], needed: int) -> None:
    lost = census.diverged + census.failed
    if census.total and lost >= census.total:
        how = "diverged" if not census.failed else "failed" if not census.diverged else "diverged or failed"
        raise TooFewTrialsError(f"All {census.total} trials {how}, so nothing can be recommended. Try other ranges.")
    ends = sum(_ended(trial) and math.isfinite(trial.value or 0) for trial in trials)
    usable = ends + sum(map(_stopped, trials))
    if usable < needed or ends < LEAST_ENDS:
        raise TooFewTrialsError(
            f"Too few trials to tell what matters: {usable} have a finite result, of which {ends} ran to the end, and "
            f"the analysis needs at least {needed} and {LEAST_ENDS}."
        )
    if not axes:
        raise TooFewTrialsError("No parameter varies among the finished trials, so there is nothing to analyse.")


def _thin(trials: list[FrozenTrial], most: int, kept: Any) -> list[FrozenTrial]:
    """The first half, which holds the survey's start, a spread of the rest, and any that are to be `kept`."""
    if len(trials) <= most:
        return trials
    rows = {*range(most // 2), *np.linspace(most // 2, len(trials) - 1, most // 2).astype(int).tolist()}
    return [trial for row, trial in enumerate(trials) if row in rows or kept(trial)]


def _ordinary_range(scores: np.ndarray) -> tuple[float, float]:
    """The best and worst scores that have not exploded: that no wide gap parts from the bulk."""
    ordered = np.sort(scores)
    low, high = len(ordered) // 10, len(ordered) - 1 - len(ordered) // 4
    for side, end in ((1, len(ordered) - 1), (-1, 0)):
        while (edge := high if side > 0 else low) != end:
            spread = ordered[high] - ordered[low]
            if spread and abs(ordered[edge + side] - ordered[edge]) > EXPLODED * spread:
                break
            low, high = (low, high + 1) if side > 0 else (low - 1, high)
    return float(ordered[low]), float(ordered[high])


def _tamed(curves: list[dict[int, float]], cap: float) -> tuple[dict[int, float], ...]:
    if cap < math.inf or not any(curves):
        return tuple(curves)
    floor, worst = _ordinary_range(np.array([f(curve.values()) for curve in curves if curve for f in (min, max)]))
    return tuple({step: min(max(score, floor), worst) for step, score in curve.items()} for curve in curves)


def _positions(trials: Sequence[FrozenTrial], axes: Sequence[Axis]) -> tuple[np.ndarray, np.ndarray]:
    # The value cannot depend on a parameter that was not drawn, so a random position is as true as any, and it
    # leaves the credit for the switch with the parameter that threw it.
    random = np.random.default_rng(0).random((len(trials), len(axes))).tolist()
    positions = [
        [
            axis.position(trial.params[axis.name] if axis.name in trial.params else axis.value(unit))
            for axis, unit in zip(axes, units, strict=True)
        ]
        for trial, units in zip(trials, random, strict=True)
    ]
    return np.array(positions), np.array([[axis.name in trial.params for axis in axes] for trial in trials])


def _searched(phases: list[str | None], axes: Sequence[Axis], positions: np.ndarray) -> np.ndarray:
    if any(phase in (SURVEY, SEARCH) for phase in phases):
        return np.array([phase != SURVEY for phase in phases])
    # With no record of the phase, the survey is the longest opening run that is evenly spread.
    count = len(positions)
    while count > 1 and unevenness(axes, positions[:count]) > EVEN:
        # The search began where the rest of the run is most clearly uneven.
        starts = range(0, count, 1 + count // 100)
        count = max(starts, key=lambda start: unevenness(axes, positions[start:count]))
    return np.arange(len(positions)) >= count


def unevenness(axes: Sequence[Axis], positions: np.ndarray) -> float:
    gaps = []
    for axis, column in zip(axes, positions.T, strict=True):
        cells = np.searchsorted((axis.nodes[1:] + axis.nodes[:-1]) / 2, column)
        shares = np.bincount(cells, minlength=len(axis.nodes)) / len(column)
        gaps.append(abs(np.cumsum(shares - axis.weights)).max())
    return max(gaps) * len(positions) ** 0.5
