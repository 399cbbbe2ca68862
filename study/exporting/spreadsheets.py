"""Trials and curves as CSV."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial

from objectives.metrics import METRICS
from objectives.spaces import readable
from study.records.trials import TrialRecord

_COLUMNS = (
    "phase",
    "tests",
    "diverged",
    "capped",
    "best_epoch",
    *(metric.on_validation for metric in METRICS.values()),
)


def write_trials(path: Path, trials: Sequence[FrozenTrial], optimizers_own: Sequence[str]) -> None:
    rows = []
    for trial in trials:
        attributes = TrialRecord.read(trial.user_attrs).attributes()
        row = {"number": trial.number, "state": trial.state.name, "value": trial.value, **readable(trial.params)}
        rows.append(row | {key: attributes[key] for key in (*_COLUMNS, *optimizers_own, "error") if key in attributes})
    _write(path, rows, ["number", "state", "value"])


def write_curves(path: Path, trials: Sequence[FrozenTrial]) -> None:
    rows = [
        {"number": trial.number, "epoch": epoch, **dict(zip(curves, point, strict=True))}
        for trial in trials
        if (curves := TrialRecord.read(trial.user_attrs).curves)
        for epoch, point in enumerate(zip(*curves.values(), strict=True), 1)
    ]
    _write(path, rows, ["number", "epoch"])


def _write(path: Path, rows: list[dict[str, Any]], first: list[str]) -> None:
    columns = list(dict.fromkeys([*first, *(column for row in rows for column in row)]))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return json.dumps(value) if isinstance(value, list) else value
