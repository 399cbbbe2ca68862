"""Which trials a study runs: a survey of Sobol points, a search by Thompson sampling, and confirming runs.

Surrogates are fitted in `learn`, with no lock held. `propose` runs under the study's lock, and only reads the result.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from objectives.metrics import Metric
from storage.trials import UNFINISHED
from study.analysis.model import Model, one_thread
from study.analysis.optimum import Setting, contenders, recommend
from study.analysis.reading import make_sample
from study.analysis.sample import Sample, Scale, TooFewTrialsError
from study.records.frozen import freeze
from study.records.progress import params_of
from study.records.studies import StudyRecord
from study.records.trials import CONFIRM, SEARCH, SURVEY, Trial, count, is_in_hand
from study.search.allocation import Allocation
from study.search.confirming import Confirmation, current_round, is_precise_enough, plan_confirmation
from study.search.pruning import Pruner

MOST_MODELLED = 512  # trials, so that choosing costs the same however long the study
ROUNDS = 4  # in which the search learns from its own trials
LEAST_IN_FLIGHT = 8
STRAGGLERS = 4  # trials that confirmation does not wait for, if the search has eight times as many
PLATEAU = 0.25  # of the deviation between seeds: a smaller expected gain is not worth a whole run


def sobol_points(dimensions: int, seed: int, first: int, count: int) -> list[list[float]]:
    import torch  # whose sequence stored studies have begun

    engine = torch.quasirandom.SobolEngine(dimensions, scramble=True, seed=seed)
    return (engine.draw(first + count, dtype=torch.float64)[first:] % 1).tolist()


class Phases(ABC):
    """A subclass says what a trial is made of."""

    record: StudyRecord | None = None

    def __init__(self, allocation: Allocation, seed: int, metric: Metric) -> None:
        self.allocation, self.n_trials, self.seed, self.metric = allocation, allocation.n_trials, seed, metric
        self._pruner: Pruner | None = None
        self._learnt: tuple[str, int] | None = None  # for which phase, and from how many trials
        self._contenders: list[dict[str, Any]] = []
        self._confirmation: Confirmation | None = None

    @abstractmethod
    def owns(self, trial: Trial) -> bool: ...

    @abstractmethod
    def _trial(self, number: int, point: dict[str, Any], phase: str, **more: Any) -> Trial: ...

    @abstractmethod
    def _survey_points(self, first: int, count: int) -> list[dict[str, Any]]: ...

    @abstractmethod
    def _point_of(self, trial: Trial) -> dict[str, Any]:
        """What `_trial` was given."""

    def _is_usable(self, trial: Trial) -> bool:
        return trial.state not in UNFINISHED

    def _covers(self, sample: Sample) -> bool:
        """Whether the surrogate's points are whole settings."""
        return True

    def is_done(self, history: Sequence[Trial]) -> bool:
        return count(history) >= self.n_trials

    def enqueued(self, history: Sequence[Trial]) -> list[Trial]:
        waiting = [trial for trial in history if trial.wishes is not None and not (self.owns(trial) or trial.params)]
        return waiting and waiting[: max(self.n_trials - count(history) - sum(map(is_in_hand, history)), 0)]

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
        if not allocation.n_parameters or surveyed < allocation.survey:
            return SURVEY, min(left, allocation.survey - surveyed) if allocation.n_parameters else left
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
        usable, scale = [freeze(t) for t in history if self._is_usable(t)], Scale(self.metric.label, self.metric.sign)
        with suppress(TooFewTrialsError):
            return make_sample(usable, self.record, scale, MOST_MODELLED, self.allocation.least_to_forecast)
        return None

    def _choose(self, phase: str, model: Model | None, history: Sequence[Trial]) -> None:
        self._contenders, self._confirmation = [], None
        if model is None or not self._covers(model.sample):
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
        return next((self._point_of(trial) for trial in runs), None)

    def should_stop(self, trial: Trial, curve: Mapping[int, float]) -> bool:
        return bool(self._pruner and curve and self._pruner.should_stop(trial, params_of(trial), curve))

    def propose(self, history: Sequence[Trial], count: int) -> list[Trial]:
        phase, left = self._next(history)
        numbers = range(len(history), len(history) + count)
        if phase != SURVEY and (self._learnt is None or self._learnt[0] != phase):
            return []
        if phase == CONFIRM and (self._confirmation or self._settled(history)):
            return self._confirming(history, numbers, left)
        if phase == SEARCH and (points := self._search_points(numbers)) is not None:
            return [self._trial(n, point, SEARCH) for n, point in zip(numbers, points, strict=False)]
        # With nothing to search near or to confirm, the survey's sequence goes on.
        first = sum(trial.record.phase == SURVEY for trial in history)
        return [
            self._trial(n, point, SURVEY) for n, point in zip(numbers, self._survey_points(first, count), strict=True)
        ]

    def _search_points(self, numbers: range) -> list[dict[str, Any]] | None:
        """None if there is nothing to search near."""
        return [self._contenders[n % len(self._contenders)] for n in numbers] if self._contenders else None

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
