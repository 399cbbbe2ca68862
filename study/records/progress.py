"""How far a study has come, as the progress display and `status` show it."""

import json
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from objectives.spaces import readable
from storage import counts
from storage.history import read_states
from storage.studies import StoredStudy
from storage.trials import COUNTED
from study.records.studies import LaunchedStudy, OurStudy
from study.records.trials import RESULT, WHOLE, Trial, TrialRecord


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


@dataclass(frozen=True)
class Failure:
    number: int
    settings: dict[str, Any]
    error: str
    traceback: str | None


def read_progress(connection: sa.Connection, study: LaunchedStudy) -> Progress:
    states = counts.count_states(connection, study)
    finished = sum(states.get(state, 0) for state in COUNTED)
    partial = counts.count_unfinished_epochs(connection, study) / study.epochs if study.epochs else 0
    best = None
    for trial in RESULT.read(connection, counts.best(connection, study, study.space.tuned)):
        assert trial.value is not None
        params, record = params_of(trial), trial.record
        best = Best(trial.number, trial.value, False, None, readable(params), {})
        if isinstance(study, OurStudy):
            params = {name: params[name] for name in study.space.tuned}
            # A trial that a stock tool added has its parameters alone.
            given = record.hyperparameters or (
                study.record.optimizer.hyperparameters(study.space, params) if study.is_search else {}
            )
            best = Best(trial.number, trial.value, record.capped, record.val_accuracy, readable(params), given)
    return Progress(states, finished, finished + partial, best)


def read_failures(connection: sa.Connection, study: StoredStudy) -> list[Failure]:
    failed = WHOLE.read(connection, [row for row in read_states(connection, study) if row.state == "FAIL"])
    return [failure_of(t.number, params_of(t), TrialRecord.of(t.attrs, t.system_attrs)) for t in failed]


def failure_of(number: int, params: dict[str, Any], record: TrialRecord) -> Failure:
    return Failure(number, readable(params), record.error or "no cause was recorded", record.traceback)


def params_of(trial: Trial) -> dict[str, Any]:
    """As Optuna would give them, without the second that importing it takes."""

    def value_of(name: str, stored: float) -> Any:
        kind = json.loads(trial.distributions[name])
        choices = kind["attributes"].get("choices")
        return choices[int(stored)] if choices else int(stored) if "Int" in kind["name"] else stored

    return {name: value_of(name, stored) for name, stored in trial.params.items()}
