"""Our trials as Optuna's, and back."""

import logging
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import FrozenTrial, TrialState

from objectives.spaces import readable
from storage.database import Database
from storage.history import read_states
from storage.studies import StoredStudy
from storage.trials import WISHES
from study.records.finding import Storage, load
from study.records.progress import Best, Failure, failure_of
from study.records.studies import LaunchedStudy, reread
from study.records.trials import WHOLE, Trial, TrialRecord

_distribution = lru_cache(4096)(json_to_distribution)
logging.getLogger("optuna.storages._in_memory").setLevel(logging.WARNING)  # it announces each new study


def freeze(trial: Trial) -> FrozenTrial:
    distributions = {name: _distribution(trial.distributions[name]) for name in trial.params}
    return FrozenTrial(
        number=trial.number,
        state=TrialState[trial.state],
        value=trial.value,
        datetime_start=None,
        datetime_complete=None,
        params={name: distributions[name].to_external_repr(value) for name, value in trial.params.items()},
        distributions=distributions,
        user_attrs=trial.record.attributes() | trial.attrs,
        system_attrs=dict(trial.system_attrs),
        intermediate_values=dict(trial.curve),
        trial_id=trial.number,
    )


def thaw(trial: FrozenTrial) -> Trial:
    return Trial(
        id=trial.number,
        number=trial.number,
        state=trial.state.name,
        record=WHOLE.record_from(trial.user_attrs),
        params={name: trial.distributions[name].to_internal_repr(value) for name, value in trial.params.items()},
        value=trial.value,
        curve=dict(trial.intermediate_values),
        wishes=trial.system_attrs.get(WISHES),
        distributions={name: distribution_to_json(one) for name, one in trial.distributions.items()},
        attrs=dict(trial.user_attrs),
        system_attrs=dict(trial.system_attrs),
    )


def in_memory(name: str, minimize: bool, trials: Iterable[FrozenTrial]) -> optuna.Study:
    """It keeps the trials themselves, and numbers them afresh."""
    study = optuna.create_study(study_name=name, direction="minimize" if minimize else "maximize")
    storage: Any = study._storage
    for trial in trials:  # `add_trial` would copy each, and refuse one that was enqueued outside its range
        trial.number = trial._trial_id = storage.create_new_trial(study._study_id)
        storage._set_trial(trial.number, trial)
    return study


def snapshot(database: Database, stored: LaunchedStudy) -> optuna.Study:
    """As it stands now, in one transaction. Optuna's own reading takes hundreds, and any of them may fail."""
    with database.reading() as connection:
        attrs = reread(connection, stored).attrs
        trials = WHOLE.read(connection, read_states(connection, stored))
    study = in_memory(stored.name, stored.minimize, map(freeze, trials))
    for key, value in attrs.items():
        study.set_user_attr(key, value)
    return study


def read_whole(storage: Storage, stored: StoredStudy) -> optuna.Study:
    if isinstance(stored, LaunchedStudy) and isinstance(storage, Database):
        return snapshot(storage, stored)
    return load(storage, [stored])[0]


def best_of(study: optuna.Study) -> Best | None:
    """Among the trials that ran to a finite end, and kept to their constraints."""
    complete = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,))
    sound = [t for t in complete if math.isfinite(t.value or 0) and not is_infeasible(t)]
    sign = 1 if study.direction.name == "MINIMIZE" else -1
    best = min(sound, key=lambda trial: sign * (trial.value or 0), default=None)
    return Best(best.number, best.value or 0.0, False, None, readable(best.params), {}) if best else None


def failures_of(study: optuna.Study) -> list[Failure]:
    failed = study.get_trials(deepcopy=False, states=(TrialState.FAIL,))
    return [failure_of(t.number, t.params, TrialRecord.of(t.user_attrs, t.system_attrs)) for t in failed]


def is_infeasible(trial: FrozenTrial) -> bool:
    return any(value > 0 for value in trial.constraints.values())
