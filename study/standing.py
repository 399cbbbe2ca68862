"""How far a study has come, as the progress display and `status` show it."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from objectives.spaces import NamedSets, Space, readable
from storage import trials
from storage.studies import StoredStudy
from storage.trials import COUNTED


@dataclass(frozen=True)
class Best:
    number: int
    value: float
    val_accuracy: float | None
    settings: dict[str, Any]  # the tuned parameters, as users write them
    hyperparameters: dict[str, Any]


@dataclass(frozen=True)
class Standing:
    states: dict[str, int]
    finished: int
    progress: float  # in trials, counting the epochs of unfinished ones
    best: Best | None


def read_standing(connection: sa.Connection, study: StoredStudy) -> Standing:
    states = trials.count_states(connection, study)
    finished = sum(states.get(state, 0) for state in COUNTED)
    partial = trials.count_unfinished_epochs(connection, study) / study.attrs["definition"]["epochs"]
    best = None
    if (trial := trials.best(connection, study, ("val_accuracy", "hyperparameters"))) and trial.value is not None:
        axes = Space.from_json(study.attrs["space"]).tuned if "space" in study.attrs else {}
        stored = {name: (axis, trial.params[name]) for name, axis in axes.items() if name in trial.params}
        params = {
            name: list(axis.sets)[int(v)] if isinstance(axis, NamedSets) else int(v) if axis.integer else v
            for name, (axis, v) in stored.items()
        }
        attrs = trial.attrs
        best = Best(
            trial.number, trial.value, attrs.get("val_accuracy"), readable(params), attrs.get("hyperparameters", {})
        )
    return Standing(states, finished, finished + partial, best)


def show_settings(settings: dict[str, Any]) -> str:
    def show(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(show, value))}]"
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{name}={show(value)}" for name, value in settings.items())


def show_best(study: StoredStudy, best: Best | None) -> str:
    if best is None:
        return "no result yet"
    if study.attrs["definition"]["metric"] == "accuracy":
        return f"best validation accuracy {best.value:.2%}"
    accuracy = "" if best.val_accuracy is None else f" (accuracy {best.val_accuracy:.2%})"
    return f"best validation loss {best.value:.4f}{accuracy}"
