"""The diagnostics that the two papers draw, for a study's best trials."""

from collections.abc import Sequence
from typing import Any

from optuna.trial import FrozenTrial

from study.analysis.axes import number
from study.analysis.diagnostics import best_by_start, best_trials, recorded
from study.analysis.sample import Sample
from study.views.style import COLOURS, Figure, axis, figure, rounded, value_axis

SHARE = {"range": [-0.03, 1.03], "tickformat": ".0%"}


def _line(rank: int, name: str, x: Sequence[float], y: Sequence[float | None], **more: Any) -> dict[str, Any]:
    look = {"mode": "lines+markers", "line": {"color": COLOURS[rank]}, "marker": {"size": 4}, "legendgroup": name}
    return {"name": name, "x": rounded(x), "y": rounded(y, 3), **look, **more}


def _by_epoch(rank: int, trial: FrozenTrial, key: str, **more: Any) -> dict[str, Any]:
    values = recorded(trial, key)
    return _line(rank, f"trial {trial.number}", range(1, len(values) + 1), values, **more)


def _epoch_axis(lines: Sequence[dict[str, Any]], **settings: Any) -> dict[str, Any]:
    whole_numbers = {"dtick": 1} if max(len(line["x"]) for line in lines) <= 8 else {}
    return axis("epoch", **whole_numbers, **settings)


def annealing_figure(sample: Sample) -> Figure | None:
    trials = best_trials(sample, "temperature")
    if not trials:
        return None
    accepted = [_by_epoch(rank, trial, "worsening_accepted") for rank, trial in enumerate(trials)]
    cooling = [
        _by_epoch(rank, trial, "temperature", xaxis="x2", yaxis="y2", showlegend=False)
        for rank, trial in enumerate(trials)
    ]
    return figure(
        "Annealing in the best trials",
        "Best trial first. The line has a gap where an epoch proposed no worsening move",
        accepted + cooling,
        xaxis=_epoch_axis(cooling, domain=[0, 0.43]),
        yaxis=axis("worsening moves accepted", **SHARE),
        xaxis2=_epoch_axis(cooling, domain=[0.57, 1], anchor="y2"),
        yaxis2=value_axis("temperature T", [t for line in cooling for t in line["y"]], True, anchor="x2"),
    )


def rates_figure(sample: Sample) -> Figure | None:
    lines = [
        _line(rank, f"trial {trial.number}", *zip(*sorted(pairs, key=lambda pair: pair[0]), strict=True))
        for rank, trial in enumerate(best_trials(sample, "temperature"))
        if (pairs := _acceptance(trial))
    ]
    if not lines:
        return None
    return figure(
        "Acceptance by learning rate",
        "The share of moves accepted at each rate in H, in the best trials",
        lines,
        showlegend=True,
        xaxis=value_axis("learning rate", [rate for line in lines for rate in line["x"]], True),
        yaxis=axis("moves accepted", **SHARE),
    )


def _acceptance(trial: FrozenTrial) -> list[tuple[float, float | None]]:
    rates, shares = (trial.user_attrs.get(key) or [] for key in ("learning_rates", "acceptance_by_rate"))
    return list(zip(rates, shares, strict=False))


def step_size_figure(sample: Sample) -> Figure | None:
    lines = []
    for rank, trial in enumerate(best_by_start(sample)):
        line = _by_epoch(rank, trial, "h")
        if isinstance(h0 := trial.params.get("h0"), float):
            line |= {"x": [0, *line["x"]], "y": [*rounded([h0], 3), *line["y"]], "name": f"h0 = {h0:.1e}"}
        if isinstance(beta := trial.user_attrs.get("beta"), float):
            line["hovertext"] = f"trial {trial.number}, β = {number(beta)}"
        lines.append(line)
    if not lines:
        return None
    starts = "each stretch of h0's range gives its best trial" if lines[0]["x"][0] == 0 else "the best trials"
    return figure(
        "The step size h over time",
        f"Lines that meet have forgotten their start; {starts}",
        lines,
        showlegend=True,
        xaxis=_epoch_axis(lines),
        yaxis=value_axis("h", [h for line in lines for h in line["y"]], True),
    )
