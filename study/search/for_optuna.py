"""Our survey, search and pruning as an Optuna sampler and pruner."""

import threading
from collections.abc import Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from storage.trials import UNFINISHED
from study.records.frozen import thaw
from study.records.trials import Trial
from study.search.open_space import OpenSearch

_ONE_AT_A_TIME = threading.RLock()  # for `n_jobs`; it is not the sampler's own, so that the sampler can be pickled


class PlannedSampler(BaseSampler):
    """Draws for trials that the search has already planned, as on our workers."""

    def __init__(self, search: OpenSearch) -> None:
        self.search, self.pruner = search, _Pruner(self)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        if delegate := self.search.delegate_for(trial):
            delegate.before_trial(study, trial)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        delegate = self.search.delegate_for(trial)
        return delegate.infer_relative_search_space(study, trial) if delegate else {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        delegate = self.search.delegate_for(trial)
        return delegate.sample_relative(study, trial, search_space) if delegate else {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        if delegate := self.search.delegate_for(trial):
            return delegate.sample_independent(study, trial, param_name, param_distribution)
        with _ONE_AT_A_TIME:
            return self.search.draw(trial, param_name, param_distribution)

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        if delegate := self.search.delegate_for(trial):
            delegate.after_trial(study, trial, state, values)


class _Pruner(BasePruner):
    def __init__(self, sampler: PlannedSampler) -> None:
        self.sampler = sampler

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        with _ONE_AT_A_TIME:
            return self.sampler.search.should_stop(thaw(trial), trial.intermediate_values)


class _Unwaiting(OpenSearch):
    def _next(self, history: Sequence[Trial]) -> tuple[str, int]:
        """`ask` cannot wait for other trials to end. Past the budget, confirmation goes on."""
        phase, room = super()._next(history)
        return phase, max(room, 1)


class Sampler(PlannedSampler):
    """It plans each trial as stock Optuna starts it."""

    def __init__(self, n_trials: int, survey: int, seed: int) -> None:
        super().__init__(_Unwaiting(n_trials, survey, seed, minimize=True))
        self._study: str | None = None
        self._finished: list[Trial] = []

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        self._raise_error_if_multi_objective(study)
        with _ONE_AT_A_TIME:
            if self._study != study.study_name:
                search, minimize = self.search, study.direction.name == "MINIMIZE"
                self.search = _Unwaiting(search.n_trials, search.allocation.survey, search.seed, minimize)
                self._study, self._finished = study.study_name, []
            history = self._history(study, trial.number)
            self.search.learn(history)
            asked = thaw(trial)
            planned = self.search.fill(asked) if asked.wishes is not None else self.search.propose(history, 1)[0]
            for key, value in planned.record.attributes().items():
                study._storage.set_trial_user_attr(trial._trial_id, key, value)
                trial.user_attrs[key] = value  # the Trial's own copy

    def _history(self, study: Study, before: int) -> list[Trial]:
        # The storage's, since Hyperband would show a sampler only one bracket.
        trials = study._storage.get_all_trials(study._study_id, deepcopy=False)[:before]
        history = self._finished[:before] + list(map(thaw, trials[len(self._finished) :]))
        self._finished = history[: next((t.number for t in history if t.state in UNFINISHED), before)]
        return history
