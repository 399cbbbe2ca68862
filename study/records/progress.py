"""How far a study has come, as the progress display and `status` show it."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from objectives.spaces import Choices, NamedSets, Range, Space, readable
from storage import trials
from storage.trials import COUNTED
from study.records.studies import OurStudy
from study.records.trials import RESULT, Trial


@dataclass(frozen=True)
class Best:
    number: int
    value: float
    capped: bool
    val_accuracy: float | None
    settings: dict[str, Any]  # the tuned parameters, as users write them
    hyperparameters: dict[str, Any]


@dataclass(frozen=True)
class Progress:
    states: dict[str, int]
    finished: int
    done: float  # in trials, counting the epochs of unfinished ones
    best: Best | None


def read_progress(connection: sa.Connection, study: OurStudy) -> Progress:
    states = trials.count_states(connection, study)
    finished = sum(states.get(state, 0) for state in COUNTED)
    partial = trials.count_unfinished_epochs(connection, study) / study.definition.epochs
    best = None
    for trial in RESULT.read(connection, trials.best(connection, study, study.space.tuned)):
        assert trial.value is not None
        params, record = params_of(trial, study.space), trial.record
        # A trial that a stock tool added has its parameters alone.
        given = record.hyperparameters or (
            study.record.optimizer.hyperparameters(study.space, params) if study.is_search else {}
        )
        best = Best(trial.number, trial.value, record.capped, record.val_accuracy, readable(params), given)
    return Progress(states, finished, finished + partial, best)


def params_of(trial: Trial, space: Space) -> dict[str, Any]:
    """As Optuna would give them."""

    def value_of(axis: Range | NamedSets | Choices, stored: float) -> Any:
        if isinstance(axis, Range):
            return int(stored) if axis.integer else stored
        return (list(axis.sets) if isinstance(axis, NamedSets) else axis.values)[int(stored)]

    return {name: value_of(axis, trial.params[name]) for name, axis in space.tuned.items() if name in trial.params}
