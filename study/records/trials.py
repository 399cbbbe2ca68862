"""What a trial stores, beside its parameters and values."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from pydantic import ConfigDict, StrictBool

from storage import trials
from storage.studies import StoredStudy
from study.records.record import Record

SURVEY, SEARCH, CONFIRM, ENQUEUED = "survey", "search", "confirm", "enqueued"
SELECTION, VERDICT = "selection", "verdict"  # the phases of a comparison's reruns
RETRAIN = "retrain"


class TrialRecord(Record):
    """Further attributes are an optimizer's own, as its entry names them."""

    model_config = ConfigDict(extra="allow")

    # Fixed when the trial is created:
    phase: str | None = None
    hyperparameters: dict[str, Any] | None = None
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

    def figure(self, name: str) -> Any:
        """One that a metric or an optimizer's entry names; None if the trial has none."""
        return getattr(self, name, None)


Trial = trials.Trial[TrialRecord]
Ending = trials.Ending[TrialRecord]
CLAIM = trials.Reader(
    TrialRecord.read, ("phase", "hyperparameters", "seed", "rerun", "tests", "diverged")
)  # all that a worker needs
RESULT = trials.Reader(TrialRecord.read, tuple(TrialRecord.model_fields.keys() - {"curves"}))


def new_trial(number: int, record: TrialRecord, params: dict[str, float] | None = None) -> Trial:
    return trials.Trial(-1, number, "RUNNING", record, params or {})


def read_history(connection: sa.Connection, study: StoredStudy, state: str | None = None) -> list[Trial]:
    return RESULT.read(connection, [row for row in trials.read_states(connection, study) if state in (None, row.state)])


def is_in_hand(trial: Trial) -> bool:
    """Whether our workers will finish it. One that a stock `ask` has taken may never end."""
    return trial.state in trials.UNFINISHED and trial.record.hyperparameters is not None and not trial.elsewhere


def count(history: Collection[Trial], states: Collection[str] = trials.COUNTED) -> int:
    return sum(trial.state in states for trial in history)
