"""The search of one of our optimizers, whose space is known before any trial."""

from collections.abc import Sequence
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

from objectives.factories import Source
from objectives.spaces import Choices, NamedSets, Range, Space
from study.analysis.sample import Sample
from study.config.errors import InputError
from study.config.space import checked_setting
from study.records.frozen import freeze, in_memory
from study.records.progress import params_of
from study.records.studies import StudyRecord
from study.records.trials import CONFIRM, ENQUEUED, SEARCH, Trial, TrialRecord, new_trial
from study.search.allocation import Allocation
from study.search.phases import LEAST_IN_FLIGHT, Phases, sobol_points
from study.search.pruning import Pruner
from study.search.samplers import StockSampler


def distribution_of(axis: Range | NamedSets | Choices) -> BaseDistribution:
    if isinstance(axis, Choices):
        return CategoricalDistribution(axis.values)
    if isinstance(axis, NamedSets):
        return CategoricalDistribution(list(axis.sets))
    if axis.integer:
        return IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return FloatDistribution(axis.low, axis.high, log=axis.log)


class Search(Phases):
    record: StudyRecord

    def __init__(
        self, record: StudyRecord, n_trials: int, survey: int, prune: bool = True, sampler: Source | None = None
    ) -> None:
        self.record, self.space = record, record.space or Space({})
        allocation = Allocation(n_trials, survey if self.space.tuned else n_trials, len(self.space.tuned))
        super().__init__(allocation, record.definition.seed, record.metric)
        self._axes = {name: distribution_of(axis) for name, axis in self.space.tuned.items()}
        self._distributions = {name: distribution_to_json(axis) for name, axis in self._axes.items()}
        self._pruner = Pruner(allocation, range(1, record.definition.epochs + 1)) if prune and self._axes else None
        self._sampler = StockSampler(sampler) if sampler else None
        self._sampled: list[dict[str, Any]] = []

    def _distribution(self, name: str, value: float) -> str:
        axis = self.space.tuned[name]
        if isinstance(axis, Range) and not axis.low <= value <= axis.high:  # it was enqueued
            return distribution_to_json(
                distribution_of(replace(axis, low=min(axis.low, value), high=max(axis.high, value)))
            )
        return self._distributions[name]

    def example(self) -> dict[str, Any]:
        return self.record.optimizer.example(self.space)

    def owns(self, trial: Trial) -> bool:
        return trial.record.hyperparameters is not None

    def fill(self, enqueued: Trial) -> Trial:
        """What the user left out is drawn at random."""
        units = np.random.default_rng([self.seed, enqueued.number]).random(len(self._axes)).tolist()
        try:
            given = checked_setting(self.record.definition.optimizer, self.space, enqueued.wishes or {}, "enqueued")
        except InputError as error:
            return replace(enqueued, state="FAIL", wishes=None, record=TrialRecord(phase=ENQUEUED, error=str(error)))
        return replace(self._trial(enqueued.number, self.space.at(units) | given, ENQUEUED), id=enqueued.id)

    def learn(self, history: Sequence[Trial]) -> bool:
        more, (phase, room) = super().learn(history), self._next(history)
        if self._sampler and phase == SEARCH and room and not self._sampled:
            seen = [freeze(t) for t in history if t.params.keys() == self._axes.keys() and t.record.phase != CONFIRM]
            study = in_memory("search", self.metric.minimize, (t for t in seen if t.state.name != "WAITING"))
            study.sampler = self._sampler.get()
            self._sampled = [study.ask(self._axes).params for _ in range(min(room, LEAST_IN_FLIGHT))]
            return True
        return more

    def _search_points(self, numbers: range) -> list[dict[str, Any]] | None:
        if not self._sampler:
            return super()._search_points(numbers)
        taken, self._sampled = self._sampled[: len(numbers)], self._sampled[len(numbers) :]
        return taken

    def _is_usable(self, trial: Trial) -> bool:
        return super()._is_usable(trial) and trial.params.keys() >= self._axes.keys()

    def _covers(self, sample: Sample) -> bool:
        return len(sample.axes) >= len(self._axes)

    def _point_of(self, trial: Trial) -> dict[str, Any]:
        return params_of(trial)

    def _trial(self, number: int, point: dict[str, Any], phase: str, **more: Any) -> Trial:
        hyperparameters = self.record.optimizer.hyperparameters(self.space, point)
        more |= {name: hyperparameters[name] for name in self.record.optimizer.featured}
        record = TrialRecord(phase=phase, hyperparameters=hyperparameters, seed=(self.seed, 0, number), **more)
        params = {name: axis.to_internal_repr(point[name]) for name, axis in self._axes.items()}
        distributions = {name: self._distribution(name, value) for name, value in params.items()}
        return replace(new_trial(number, record, params), distributions=distributions)

    def _survey_points(self, first: int, count: int) -> list[dict[str, Any]]:
        return list(map(self.space.at, sobol_points(max(len(self._axes), 1), self.seed, first, count)))
