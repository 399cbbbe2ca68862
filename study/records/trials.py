"""What a trial stores, beside its parameters and values."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import sqlalchemy as sa
from pydantic import ConfigDict, StrictBool

from storage import trials
from storage.history import Reader, read_states
from storage.studies import StoredStudy
from study.records.record import Record

SURVEY, SEARCH, CONFIRM, ENQUEUED = "survey", "search", "confirm", "enqueued"
SELECTION, VERDICT = "selection", "verdict"  # the phases of a comparison's reruns
RETRAIN = "retrain"
_LONG, _PREFIX = {"curves", "traceback"}, "sgd_study."  # system attributes, which stock tools do not show


class TrialRecord(Record):
    """Further attributes are an optimizer's own, as its entry names them."""

    model_config = ConfigDict(extra="allow")

    # Fixed when the trial is created:
    phase: str | None = None
    hyperparameters: dict[str, Any] | None = None
    planned_params: dict[str, Any] | None = None  # in their place, for an objective that asks for its own
    seed: tuple[int, ...] = ()
    rerun: str | None = None
    tests: str | None = None  # the end of a safe range, for a confirming trial that is not the recommended setting
    # Added when it ends:
    diverged: StrictBool = False
    capped: StrictBool = False  # its value, or its test figures, are those of guessing and not what was measured
    best_epoch: int | None = None
    curves: dict[str, list[float | None]] = {}
    val_loss: float | None = None
    val_accuracy: float | None = None
    test_loss: float | None = None
    test_accuracy: float | None = None
    val_metric: float | None = None  # the user's own
    test_metric: float | None = None
    error: str | None = None
    traceback: str | None = None

    @classmethod
    def of(cls, user_attrs: Mapping[str, Any], system_attrs: Mapping[str, Any]) -> Self:
        """Format 1 kept the curves among the user attributes."""
        return cls.read({**user_attrs, **{k: system_attrs[_PREFIX + k] for k in _LONG if _PREFIX + k in system_attrs}})

    def attributes(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True, exclude=_LONG)

    def system_attributes(self) -> dict[str, Any]:
        return {_PREFIX + key: getattr(self, key) for key in _LONG & self.model_fields_set}

    def figure(self, name: str) -> Any:
        """One that a metric or an optimizer's entry names; None if the trial has none."""
        return getattr(self, name, None)


Trial = trials.Trial[TrialRecord]
Ending = trials.Ending[TrialRecord]
# All that a worker needs.
_FOR_CLAIMS = ("phase", "hyperparameters", "planned_params", "seed", "rerun", "tests", "diverged", "error")
CLAIM, WHOLE = Reader(TrialRecord.read, _FOR_CLAIMS), Reader(TrialRecord.read, _FOR_CLAIMS, whole=True)
RESULT = Reader(TrialRecord.read, tuple(TrialRecord.model_fields.keys() - _LONG))


def new_trial(number: int, record: TrialRecord, params: dict[str, float] | None = None) -> Trial:
    return trials.Trial(-1, number, "RUNNING", record, params or {})


def read_history(connection: sa.Connection, study: StoredStudy) -> list[Trial]:
    return RESULT.read(connection, read_states(connection, study))


def is_planned(trial: Trial) -> bool:
    """By us, and not by a stock tool."""
    return trial.record.hyperparameters is not None or trial.record.planned_params is not None


def is_in_hand(trial: Trial) -> bool:
    """Whether our workers will finish it. One that a stock `ask` has taken may never end."""
    return trial.state in trials.UNFINISHED and is_planned(trial) and not trial.elsewhere


def count(history: Collection[Trial], states: Collection[str] = trials.COUNTED) -> int:
    return sum(trial.state in states for trial in history)
