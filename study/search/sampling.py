"""Which trials a study runs: a survey of Sobol points, a search by Thompson sampling, and confirming runs.

Surrogates are fitted in `learn`, with no lock held. `propose` runs under the study's lock, and only reads the result.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
)
from optuna.trial import FrozenTrial, TrialState

from objectives.spaces import Choices, NamedSets, Range, Space
from storage.trials import UNFINISHED
from study.analysis.model import Model, one_thread
from study.analysis.optimum import Setting, contenders, recommend
from study.analysis.reading import make_sample
from study.analysis.sample import Sample, Scale, TooFewTrialsError
from study.config.errors import InputError
from study.config.space import checked_setting
from study.records.progress import params_of
from study.records.studies import StudyRecord
from study.records.trials import CONFIRM, ENQUEUED, SEARCH, SURVEY, Trial, TrialRecord, count, is_in_hand, new_trial
from study.search.allocation import Allocation
from study.search.confirming import Confirmation, current_round, is_precise_enough, plan_confirmation
from study.search.pruning import Pruner

MOST_MODELLED = 512  # trials, so that choosing costs the same however long the study
ROUNDS = 4  # in which the search learns from its own trials
LEAST_IN_FLIGHT = 8
STRAGGLERS = 4  # trials that confirmation does not wait for, if the search has eight times as many
PLATEAU = 0.25  # of the deviation between seeds: a smaller expected gain is not worth a whole run


def distribution_of(axis: Range | NamedSets | Choices) -> BaseDistribution:
    if isinstance(axis, Choices):
        return CategoricalDistribution(axis.values)
    if isinstance(axis, NamedSets):
        return CategoricalDistribution(list(axis.sets))
    if axis.integer:
        return IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return FloatDistribution(axis.low, axis.high, log=axis.log)


class Search:
    def __init__(self, record: StudyRecord, n_trials: int, survey: int, prune: bool = True) -> None:
        self.record, self.n_trials, self.space = record, n_trials, record.space or Space({})
        self.seed = record.definition.seed
        self.allocation = Allocation(n_trials, survey if self.space.tuned else n_trials, len(self.space.tuned))
        self._axes = {name: distribution_of(axis) for name, axis in self.space.tuned.items()}
        self._distributions = {name: distribution_to_json(axis) for name, axis in self._axes.items()}
        self._pruner = Pruner(self.allocation, record.definition.epochs) if prune and self._axes else None
        self._learnt: tuple[str, int] | None = None  # for which phase, and from how many trials
        self._contenders: list[dict[str, Any]] = []
        self._confirmation: Confirmation | None = None

    def distribution(self, name: str, value: float) -> str:
        axis = self.space.tuned[name]
        if isinstance(axis, Range) and not axis.low <= value <= axis.high:  # it was enqueued
            return distribution_to_json(
                distribution_of(replace(axis, low=min(axis.low, value), high=max(axis.high, value)))
            )
        return self._distributions[name]

    def example(self) -> dict[str, Any]:
        return self.record.optimizer.hyperparameters(self.space, self.space.at([0.5] * len(self._axes)))

    def is_done(self, history: Sequence[Trial]) -> bool:
        return count(history) >= self.n_trials

    def owns(self, trial: Trial) -> bool:
        return trial.record.hyperparameters is not None

    def enqueued(self, history: Sequence[Trial]) -> list[Trial]:
        waiting = [trial for trial in history if trial.wishes is not None and not (self.owns(trial) or trial.params)]
        return waiting and waiting[: max(self.n_trials - count(history) - sum(map(is_in_hand, history)), 0)]

    def fill(self, enqueued: Trial) -> Trial:
        """What the user left out is drawn at random."""
        units = np.random.default_rng([self.seed, enqueued.number]).random(len(self._axes)).tolist()
        try:
            given = checked_setting(self.record.definition.optimizer, self.space, enqueued.wishes or {}, "enqueued")
        except InputError as error:
            return replace(enqueued, state="FAIL", wishes=None, record=TrialRecord(phase=ENQUEUED, error=str(error)))
        return replace(self._trial(enqueued.number, self.space.at(units) | given, ENQUEUED), id=enqueued.id)

    def room(self, history: Sequence[Trial]) -> int:
        return self._next(history)[1]

    def _next(self, history: Sequence[Trial]) -> tuple[str, int]:
        """The phase of the next trials, and how many may start now."""
        allocation, finished = self.allocation, count(history)
        running = list(filter(is_in_hand, history))
        left = max(self.n_trials - finished - len(running), 0)
        if left <= allocation.confirm:
            choosing = sum(trial.record.phase != CONFIRM for trial in running)
            ready = current_round(history) or choosing <= min(STRAGGLERS, allocation.search // 8)
            return CONFIRM, left if ready else 0
        left -= allocation.confirm
        surveyed = sum(trial.record.phase == SURVEY and trial.state != "FAIL" for trial in history)
        if not self._axes or surveyed < allocation.survey:
            return SURVEY, min(left, allocation.survey - surveyed) if self._axes else left
        if running and finished < allocation.survey / 2:  # a surrogate would have little to go on
            return SEARCH, 0
        searching = sum(trial.record.phase == SEARCH for trial in running)
        return SEARCH, max(0, min(left, max(LEAST_IN_FLIGHT, self._round(finished)) - searching))

    def _round(self, finished: int) -> int:
        return math.ceil(min(self.allocation.search, finished) / ROUNDS)

    def learn(self, history: Sequence[Trial]) -> bool:
        """Says whether `propose` now has more to offer."""
        (phase, room), finished = self._next(history), count(history)
        for_stopping = self._pruner is not None and self._pruner.follow(history)
        for_choosing = room > 0 and phase != SURVEY and self._is_stale(phase, finished, history)
        if not (for_stopping or for_choosing):
            return False
        with one_thread():
            sample = self._sample(history)
            if self._pruner and sample and (for_stopping or phase == SEARCH):
                self._pruner.learn(sample)
            if for_choosing:
                self._learnt = phase, finished
                self._choose(phase, Model(sample) if sample else None, history)
        return for_choosing

    def _is_stale(self, phase: str, finished: int, history: Sequence[Trial]) -> bool:
        if self._learnt is None or self._learnt[0] != phase:
            return True
        if phase == CONFIRM:  # another worker may have settled on another setting
            settled = self._settled(history)
            return bool(settled and self._confirmation and settled != self._confirmation.params)
        return finished - self._learnt[1] >= self._round(finished)

    def _sample(self, history: Sequence[Trial]) -> Sample | None:
        usable = [t for t in history if t.state not in UNFINISHED and t.params.keys() >= self._axes.keys()]
        usable = [t for t in usable if t.state != "COMPLETE" or t.value is not None]
        scale = Scale(self.record.metric.label, self.record.metric.sign)
        with suppress(TooFewTrialsError):
            least = self.allocation.least_to_forecast
            return make_sample([self._freeze(trial) for trial in usable], self.record, scale, MOST_MODELLED, least)
        return None

    def _choose(self, phase: str, model: Model | None, history: Sequence[Trial]) -> None:
        self._contenders, self._confirmation = [], None
        if model is None or len(model.sample.axes) < len(self._axes):
            return
        settled = self._settled(history) if phase == CONFIRM else None
        best = Setting(settled, model.sample.position_of(settled)) if settled else recommend(model)
        if best and phase == CONFIRM:
            self._confirmation = plan_confirmation(model, best)
        elif best:
            points, gain = contenders(model, best, np.random.default_rng([self.seed, len(history)]))
            self._contenders = [model.sample.params_at(point) for point in points]
            if self._pruner:
                self._pruner.on_plateau = gain < PLATEAU * model.floor_noise

    def _settled(self, history: Sequence[Trial]) -> dict[str, Any] | None:
        """The setting that is being confirmed."""
        runs = (trial for trial in current_round(history) if trial.record.tests is None)
        return next((params_of(trial, self.space) for trial in runs), None)

    def should_stop(self, trial: Trial, curve: Mapping[int, float]) -> bool:
        return bool(self._pruner and curve and self._pruner.should_stop(trial, params_of(trial, self.space), curve))

    def propose(self, history: Sequence[Trial], count: int) -> list[Trial]:
        phase, left = self._next(history)
        numbers = range(len(history), len(history) + count)
        if phase != SURVEY and (self._learnt is None or self._learnt[0] != phase):
            return []
        if phase == CONFIRM and (self._confirmation or self._settled(history)):
            return self._confirming(history, numbers, left)
        if phase == SEARCH and self._contenders:
            return [self._trial(n, self._contenders[n % len(self._contenders)], SEARCH) for n in numbers]
        # With nothing to search near or to confirm, the survey's sequence goes on.
        first = sum(trial.record.phase == SURVEY for trial in history)
        return [self._trial(n, point, SURVEY) for n, point in zip(numbers, self._sobol(first, count), strict=True)]

    def _confirming(self, history: Sequence[Trial], numbers: range, left: int) -> list[Trial]:
        plan, before = self._confirmation, current_round(history)
        params = self._settled(history) or (plan.params if plan else {})
        tested = {trial.record.tests for trial in before}
        ends = [end for end in plan.ends.items() if end[0] not in tested] if plan and plan.params == params else []
        ends = ends if is_precise_enough(before, self.allocation.confirm - self.allocation.end_tests) else []
        proposed: list[Trial] = []
        for number in numbers:
            runs = sum(trial.record.tests is None for trial in (*before, *proposed))
            if ends and left - len(proposed) <= self.allocation.end_tests < runs:
                label, end = ends.pop(0)
                proposed.append(self._trial(number, end, CONFIRM, tests=label))
            else:
                proposed.append(self._trial(number, params, CONFIRM))
        return proposed

    def _trial(self, number: int, point: dict[str, Any], phase: str, **more: Any) -> Trial:
        hyperparameters = self.record.optimizer.hyperparameters(self.space, point)
        more |= {name: hyperparameters[name] for name in self.record.optimizer.featured}
        record = TrialRecord(phase=phase, hyperparameters=hyperparameters, seed=(self.seed, 0, number), **more)
        return new_trial(number, record, {name: self._axes[name].to_internal_repr(point[name]) for name in self._axes})

    def _sobol(self, first: int, count: int) -> list[dict[str, Any]]:
        import torch  # whose sequence stored studies have begun

        engine = torch.quasirandom.SobolEngine(max(len(self._axes), 1), scramble=True, seed=self.seed)
        units = engine.draw(first + count, dtype=torch.float64)[first:].tolist()
        return [self.space.at([u % 1 for u in unit]) for unit in units]

    def _freeze(self, trial: Trial) -> FrozenTrial:
        return FrozenTrial(
            number=trial.number,
            state=TrialState[trial.state],
            value=trial.value,
            datetime_start=None,
            datetime_complete=None,
            params=params_of(trial, self.space),
            distributions=self._axes,
            user_attrs=trial.record.attributes(),
            system_attrs={},
            intermediate_values=trial.curve,
            trial_id=trial.id,
        )
