"""Trials, curves and sensitivity as CSV."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial

from objectives.metrics import METRICS
from objectives.spaces import other_form, readable, users_name
from study.analysis import Analysis
from study.records.studies import Recommendation
from study.records.trials import TrialRecord
from study.views.words import without_paths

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
        if attributes.get("error"):
            attributes["error"] = without_paths(attributes["error"])
        row = {"number": trial.number, "state": trial.state.name, "value": trial.value}
        # A parameter of anyone's objective may have the name of one of our columns.
        taken = {*row, *_COLUMNS, "error"}
        row |= {f"params_{key}" if key in taken else key: value for key, value in readable(trial.params).items()}
        rows.append(row | {key: attributes[key] for key in (*_COLUMNS, *optimizers_own, "error") if key in attributes})
    write_csv(path, rows, ["number", "state", "value"])


def write_curves(path: Path, trials: Sequence[FrozenTrial]) -> None:
    """Of a trial that we did not train, what it reported."""
    rows = []
    for trial in trials:
        curves = TrialRecord.of(trial.user_attrs, trial.system_attrs).curves
        points = {
            n: dict(zip(curves, point, strict=True)) for n, point in enumerate(zip(*curves.values(), strict=False), 1)
        }
        points = points or {step: {"value": value} for step, value in sorted(trial.intermediate_values.items())}
        rows += [{"number": trial.number, "epoch": epoch, **point} for epoch, point in points.items()]
    write_csv(path, rows, ["number", "epoch"])


def write_sensitivity(path: Path, analysis: Analysis, answer: Recommendation) -> None:
    rows = []
    for one in answer.parameters:
        row = {"parameter": users_name(one.name), "recommended": answer.settings.get(users_name(one.name))}
        for kind, index in (("total", one.total), ("first_order", one.first)):
            row |= dict(zip((kind, f"{kind}_low", f"{kind}_high"), index or [None] * 3, strict=True))
        if isinstance(safe := analysis.safe.get(one.name), tuple):
            row["safe_low"], row["safe_high"] = sorted(other_form(one.name, end) for end in safe)
        elif safe:
            row["safe_choices"] = safe
        rows.append(row)
    write_csv(path, rows, ["parameter", "recommended"])


def write_csv(path: Path, rows: list[dict[str, Any]], first: list[str]) -> None:
    columns = list(dict.fromkeys([*first, *(column for row in rows for column in row)]))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return json.dumps(value) if isinstance(value, list) else value
