"""Which trials a study runs: a survey of scrambled Sobol points, then a TPE search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from objectives.spaces import NamedSets, Range, Space
from storage.trials import COUNTED, UNFINISHED
from study.records.studies import StudyRecord
from study.records.trials import SEARCH, SURVEY, Trial, TrialRecord, new_trial

TPE_STARTUP = 10
# TPE's cost grows with its history, so it sees the best, which are all it calls good, and a sample of the rest.
TPE_BEST, TPE_OTHERS = 25, 225


def default_survey(n_trials: int, n_parameters: int) -> int:
    return min(math.ceil(56 * n_trials / 100), max(32 * n_parameters, math.ceil(n_trials / 10)))


def distribution_of(axis: Range | NamedSets) -> BaseDistribution:
    if isinstance(axis, NamedSets):
        return CategoricalDistribution(list(axis.sets))
    if axis.integer:
        return IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return FloatDistribution(axis.low, axis.high, log=axis.log)


@dataclass
class Search:
    """Each point follows from the study's seed and history, never from the worker that asks."""

    record: StudyRecord
    n_trials: int
    survey: int
    _frozen: dict[tuple[int, str], FrozenTrial] = field(default_factory=dict, repr=False)

    @property
    def space(self) -> Space:
        return self.record.space or Space({})

    @property
    def seed(self) -> int:
        return self.record.definition.seed

    @cached_property
    def _axes(self) -> dict[str, BaseDistribution]:
        return {name: distribution_of(axis) for name, axis in self.space.tuned.items()}

    @cached_property
    def distributions(self) -> dict[str, str]:
        return {name: optuna.distributions.distribution_to_json(axis) for name, axis in self._axes.items()}

    def example(self) -> dict[str, Any]:
        return self.record.optimizer.hyperparameters(self.space, self.space.at([0.5] * len(self._axes)))

    def is_done(self, history: Sequence[Trial]) -> bool:
        return sum(trial.state in COUNTED for trial in history) >= self.n_trials

    def owns(self, trial: Trial) -> bool:
        return trial.record.hyperparameters is not None

    def room(self, history: Sequence[Trial]) -> int:
        running = [trial for trial in history if trial.state in UNFINISHED and self.owns(trial)]
        finished = sum(trial.state in COUNTED for trial in history)
        left = self.n_trials - finished - len(running)
        if left <= 0 or not self._axes:
            return max(left, 0)
        if (to_survey := self._survey_left(history)) > 0:
            return min(left, to_survey)
        if finished < self.survey / 2:  # TPE would have little to go on
            return 0
        searching = sum(trial.record.phase == SEARCH for trial in running)
        in_flight = math.ceil((self.n_trials - self.survey) / 4)
        return max(0, min(left, max(in_flight - searching, TPE_STARTUP - finished - len(running))))

    def propose(self, history: Sequence[Trial], count: int) -> list[Trial]:
        surveying = self._survey_left(history) > 0 or not self._axes
        if surveying:
            points = self._sobol(sum(trial.record.phase == SURVEY for trial in history), count)
        else:
            points = self._tpe(history, count)
        return [self._trial(len(history) + i, point, SURVEY if surveying else SEARCH) for i, point in enumerate(points)]

    def _survey_left(self, history: Sequence[Trial]) -> int:
        return self.survey - sum(trial.record.phase == SURVEY and trial.state != "FAIL" for trial in history)

    def _trial(self, number: int, point: dict[str, Any], phase: str) -> Trial:
        hyperparameters = self.record.optimizer.hyperparameters(self.space, point)
        featured = {name: hyperparameters[name] for name in self.record.optimizer.featured}
        record = TrialRecord(phase=phase, hyperparameters=hyperparameters, seed=(self.seed, 0, number), **featured)
        return new_trial(number, record, {name: self._axes[name].to_internal_repr(v) for name, v in point.items()})

    def _sobol(self, first: int, count: int) -> list[dict[str, Any]]:
        import torch  # workers have it already, and SciPy's would cost each of them a second

        engine = torch.quasirandom.SobolEngine(max(len(self._axes), 1), scramble=True, seed=self.seed)
        units = engine.draw(first + count, dtype=torch.float64)[first:].tolist()
        axes = self.space.tuned.items()
        return [{name: axis.at(u % 1) for (name, axis), u in zip(axes, unit, strict=False)} for unit in units]

    def _tpe(self, history: Sequence[Trial], count: int) -> list[dict[str, Any]]:
        generator = np.random.default_rng([self.seed, len(history)])
        usable = [t for t in history if t.state != "FAIL" and t.params.keys() >= self._axes.keys()]
        sign = self.record.metric.sign
        finished = sorted((t for t in usable if t.value is not None), key=lambda t: (t.state, sign * (t.value or 0)))
        if len(finished) < TPE_STARTUP:
            return [
                {name: axis.at(generator.random()) for name, axis in self.space.tuned.items()} for _ in range(count)
            ]
        others = finished[TPE_BEST:]
        seen = finished[:TPE_BEST] + [others[i] for i in generator.permutation(len(others))[:TPE_OTHERS]]
        window, study, asking = self._window
        window.trials = [self._freeze(trial) for trial in seen + [t for t in usable if t.state in UNFINISHED]]
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=int(generator.integers(2**32)))
        points = []
        for number in range(len(history), len(history) + count):
            points.append(sampler.sample_relative(study, asking, self._axes))
            window.trials.append(self._freeze(self._trial(number, points[-1], SEARCH), remember=False))
        return points

    @cached_property
    def _window(self) -> tuple["_Window", optuna.Study, FrozenTrial]:
        window = _Window()
        study = optuna.create_study(storage=window, direction="minimize" if self.record.metric.minimize else "maximize")
        return window, study, window.get_trial(window.create_new_trial(window.get_study_id_from_name(study.study_name)))

    def _freeze(self, trial: Trial, remember: bool = True) -> FrozenTrial:
        if remember and (trial.number, trial.state) in self._frozen:
            return self._frozen[trial.number, trial.state]
        frozen = FrozenTrial(
            number=trial.number + 1,  # 0 is the trial that asks
            state=TrialState[trial.state if trial.state in COUNTED else "RUNNING"],
            value=trial.value,
            datetime_start=None,
            datetime_complete=None,
            params={name: axis.to_external_repr(trial.params[name]) for name, axis in self._axes.items()},
            distributions=self._axes,
            user_attrs={},
            system_attrs={},
            intermediate_values=trial.curve if trial.state == "PRUNED" else {},
            trial_id=trial.id,
        )
        if remember:
            self._frozen[trial.number, trial.state] = frozen
        return frozen


class _Window(optuna.storages.InMemoryStorage):
    """Shows Optuna's sampler the trials that we choose, without copying them."""

    trials: Any = ()

    def get_all_trials(self, study_id: int, deepcopy: bool = True, states: Any = None) -> list[FrozenTrial]:
        return [trial for trial in self.trials if states is None or trial.state in states]
