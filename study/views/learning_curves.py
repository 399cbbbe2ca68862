"""Loss and accuracy by epoch, for the best trials and for the confirming runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from study.records.trials import CONFIRM, TrialRecord
from study.views.style import COLOURS, Figure, axis, figure, rounded, value_axis

BEST, CONFIRMING, MOST_EPOCHS = 3, 5, 50
_DASHES = {"val": "solid", "train": "dot"}
_KEY = "Solid is validation; dotted is training, as a mean over the epoch"
Curves = dict[str, list[float | None]]


def learning_figures(study: optuna.Study) -> dict[str, Figure]:
    complete = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,))
    records = [(trial, TrialRecord.of(trial.user_attrs, trial.system_attrs)) for trial in complete]
    drawn = [(trial, record) for trial, record in records if "val_loss" in record.curves]
    sign = 1 if study.direction.name == "MINIMIZE" else -1
    best = sorted((pair for pair in drawn if pair[1].phase != CONFIRM), key=lambda pair: sign * (pair[0].value or 0))
    confirming = [(trial, record) for trial, record in drawn if record.phase == CONFIRM and not record.tests]
    confirming = [pair for pair in confirming if pair[0].params == confirming[-1][0].params]
    figures = {} if drawn else _reported(sorted(complete, key=lambda trial: sign * (trial.value or 0)))
    for key, title, pairs, most in (
        ("best", "The best trials' learning curves", best, BEST),
        ("confirming", "The recommended setting's learning curves", confirming, CONFIRMING),
    ):
        if pairs:
            subtitle = f"{min(most, len(pairs))} of {len(pairs)} {'whole trials' if key == 'best' else 'runs'}. {_KEY}"
            figures[f"4-learning-{key}"] = _draw(title, subtitle, [(t, r.curves) for t, r in pairs[:most]])
    return figures


def _reported(ranked: list[FrozenTrial]) -> dict[str, Figure]:
    """Of a study that we did not train."""
    reporting = [trial for trial in ranked if trial.intermediate_values]
    lines = [
        _line(trial, sorted(trial.intermediate_values.items()), colour, "solid")
        for trial, colour in zip(reporting[:BEST], COLOURS, strict=False)
    ]
    subtitle, axes = (
        f"{len(lines)} of {len(reporting)} whole trials",
        {"xaxis": axis("step"), "yaxis": axis("reported value")},
    )
    return (
        {"4-learning-best": figure("The best trials' curves", subtitle, lines, showlegend=True, **axes)}
        if lines
        else {}
    )


def _draw(title: str, subtitle: str, runs: Sequence[tuple[FrozenTrial, Curves]]) -> Figure:
    kinds = [kind for kind in ("loss", "accuracy") if f"val_{kind}" in runs[0][1]]
    data: list[dict[str, Any]] = []
    layout = {}
    for kind, n, domain in zip(kinds, ("", "2"), ([0, 0.4], [0.6, 1]) if len(kinds) > 1 else ([0, 1],), strict=False):
        lines: list[dict[str, Any]] = [
            _line(trial, list(enumerate(curves.get(f"{split}_{kind}", []), 1)), colour, dash)
            | {"xaxis": f"x{n}", "yaxis": f"y{n}", "showlegend": not n and split == "val"}
            for (trial, curves), colour in zip(runs, COLOURS, strict=False)
            for split, dash in _DASHES.items()
        ]
        values = [y for line in lines for y in line["y"] if y is not None]
        ticks = {"dtick": 1} if max(len(line["x"]) for line in lines) <= 8 else {}
        layout[f"xaxis{n}"] = axis("epoch", domain=domain, anchor=f"y{n}", **ticks)
        if kind == "loss":
            layout[f"yaxis{n}"] = value_axis(kind, values, min(values, default=0) > 0, anchor=f"x{n}")
        else:
            layout[f"yaxis{n}"] = axis(kind, tickformat="~%", anchor=f"x{n}")
        data += lines
    return figure(title, subtitle, data, showlegend=True, **layout)


def _line(trial: FrozenTrial, curve: Sequence[tuple[int, float | None]], colour: str, dash: str) -> dict[str, Any]:
    shown = np.unique(np.linspace(0, len(curve) - 1, min(len(curve), MOST_EPOCHS)).round().astype(int)).tolist()
    return {
        "name": f"trial {trial.number}",
        "legendgroup": str(trial.number),
        "x": [curve[index][0] for index in shown],
        "y": rounded(curve[index][1] for index in shown),
        "mode": "lines" if len(shown) > 1 else "markers",
        "line": {"color": colour, "dash": dash, "width": 1.5},
    }
