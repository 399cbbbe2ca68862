"""Trials and curves as CSV."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial

from objectives.spaces import readable

_ATTRS = ("phase", "diverged", "best_epoch", "val_loss", "val_accuracy", "learning_rates", "safeguard_share", "error")


def write_trials(path: Path, trials: Sequence[FrozenTrial]) -> None:
    rows = [
        {"number": trial.number, "state": trial.state.name, "value": trial.value, **readable(trial.params)}
        | {name: trial.user_attrs[name] for name in _ATTRS if name in trial.user_attrs}
        for trial in trials
    ]
    _write(path, rows, ["number", "state", "value"])


def write_curves(path: Path, trials: Sequence[FrozenTrial]) -> None:
    rows = [
        {"number": trial.number, "epoch": epoch, **dict(zip(curves, point, strict=True))}
        for trial in trials
        if (curves := trial.user_attrs.get("curves"))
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
