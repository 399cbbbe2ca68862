"""The search of an objective that asks for its parameters as it runs: only its trials show its space."""

import math
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from objectives.factories import Source
from objectives.metrics import objective_value
from objectives.spaces import Choices, Range
from storage.trials import UNFINISHED
from study.records.trials import CLAIM, CONFIRM, ENQUEUED, SEARCH, SURVEY, Trial, TrialRecord, new_trial
from study.search.allocation import Allocation
from study.search.phases import Phases, sobol_points
from study.search.pruning import Pruner
from study.search.samplers import StockSampler

SOBOL_DIMENSIONS = 64  # further parameters are drawn at random


class OpenSearch(Phases):
    def __init__(
        self, n_trials: int, survey: int, seed: int, minimize: bool, prune: bool = True, sampler: Source | None = None
    ) -> None:
        super().__init__(Allocation(n_trials, survey, 1), seed, objective_value(minimize))
        self._prunes, self._sampler = prune, StockSampler(sampler) if sampler else None
        self._dimensions: dict[str, int] = {}  # each parameter's Sobol coordinate
        self._points: list[list[float]] = []

    def owns(self, trial: Trial) -> bool:
        return trial.record.planned_params is not None

    def fill(self, enqueued: Trial) -> Trial:
        """Optuna itself gives a trial what was enqueued."""
        return replace(enqueued, state="RUNNING", wishes=None, record=self._trial(0, {}, ENQUEUED).record)

    def learn(self, history: Sequence[Trial]) -> bool:
        # In the order of the finished trials, so that all workers agree.
        names = dict.fromkeys(name for trial in history if trial.state not in UNFINISHED for name in trial.params)
        self._dimensions = {name: index for index, name in enumerate(names)}
        self.allocation = replace(self.allocation, n_parameters=max(len(names), 1))
        whole = (sorted(trial.curve) for trial in history if trial.state == "COMPLETE")
        if self._pruner:
            self._pruner.allocation = self.allocation
        elif self._prunes and (steps := max(whole, key=len, default=None)):
            self._pruner = Pruner(self.allocation, steps)
        return super().learn(history)

    def delegate_for(self, trial: FrozenTrial) -> BaseSampler | None:
        """The user's sampler, if this trial is its to draw."""
        return self._sampler.get() if self._sampler and CLAIM.record_from(trial.user_attrs).phase == SEARCH else None

    def draw(self, trial: FrozenTrial, name: str, distribution: BaseDistribution) -> Any:
        """What was planned, if the range allows it; in the survey, a Sobol coordinate; or else at random."""
        record = CLAIM.record_from(trial.user_attrs)
        with suppress(KeyError, ValueError):
            if distribution._contains(distribution.to_internal_repr(planned := (record.planned_params or {})[name])):
                return distribution.to_external_repr(distribution.to_internal_repr(planned))
        dimension = self._dimensions.setdefault(name, len(self._dimensions))
        if record.phase == SURVEY and dimension < SOBOL_DIMENSIONS:
            return _axis(distribution).at(self._sobol(trial.number)[dimension])
        stream = [] if record.phase == CONFIRM else [trial.number]  # confirming runs must all have one setting
        return _axis(distribution).at(np.random.default_rng([self.seed, zlib.crc32(name.encode()), *stream]).random())

    def _sobol(self, index: int) -> list[float]:
        if index >= len(self._points):
            self._points = sobol_points(SOBOL_DIMENSIONS, self.seed, 0, 2 ** math.ceil(math.log2(index + 256)))
        return self._points[index]

    def _search_points(self, numbers: range) -> list[dict[str, Any]] | None:
        return [{} for _ in numbers] if self._sampler else super()._search_points(numbers)

    def _survey_points(self, first: int, count: int) -> list[dict[str, Any]]:
        return [{} for _ in range(count)]

    def _point_of(self, trial: Trial) -> dict[str, Any]:
        return trial.record.planned_params or {}

    def _trial(self, number: int, point: dict[str, Any], phase: str, **more: Any) -> Trial:
        return new_trial(number, TrialRecord(phase=phase, planned_params=point, **more))


def _axis(distribution: Any) -> Range | Choices:
    if isinstance(distribution, CategoricalDistribution):
        return Choices(tuple(distribution.choices))
    integer = isinstance(distribution, IntDistribution)
    return Range(distribution.low, distribution.high, distribution.log, integer, distribution.step)
