"""A verdict in sentences, tables and figures, for the terminal, the report and the dashboard alike."""

import math
from typing import Any

import numpy as np

from objectives.metrics import Metric
from study.analysis.findings import AVERAGED
from study.comparison.statistics import LEVEL, Interval, expected_best, mean_interval
from study.comparison.verdict import Entry, Verdict
from study.views.page import Section
from study.views.style import COLOURS, TEXT, Figure, axis, figure, plain, rounded, value_axis
from study.views.words import plural, show_settings

_GAP = 0.08  # of the width, between panels
_CONFIDENCE = f"{1 - LEVEL:.0%}"


def verdict_sections(verdict: Verdict) -> list[Section]:
    return [_scores(verdict), _choices(verdict), _curves(verdict), _budgets(verdict)]


def show_interval(interval: Interval, metric: Metric | None = None, signed: bool = False) -> str:
    scale, digits = (100, 2) if metric and metric.is_share else (1, 4)
    mean = f"{scale * interval.mean:{'+' if signed else ''}.{digits}f}"
    return f"{mean} ± {scale * interval.half_width:.{digits}f}" if math.isfinite(interval.half_width) else mean


def heading_of(metric: Metric) -> str:
    return f"Test {metric.name}{', %' if metric.is_share else ''}"


def _sentence(verdict: Verdict, entry: Entry) -> str:
    signs = {metric: metric.sign * verdict.difference(entry, metric).sign for metric in verdict.metrics}
    clear = [f"{'better' if sign < 0 else 'worse'} {metric.name}" for metric, sign in signs.items() if sign]
    return f"{entry.optimizer} against {verdict.reference}: {' and '.join(clear) or 'no clear difference'}."


def _scores(verdict: Verdict) -> Section:
    rivals = [entry for entry in verdict.tuned if entry.optimizer != verdict.reference]
    table = [
        ["Optimizer", *(cell for metric in verdict.metrics for cell in (heading_of(metric), "Difference")), "Diverged"]
    ]
    for entry in verdict.entries:
        row = [entry.label]
        for metric in verdict.metrics:
            difference = show_interval(verdict.difference(entry, metric), metric, True) if entry in rivals else ""
            row += [show_interval(verdict.level(entry, metric), metric), difference]
        table.append([*row, f"{sum(run.record.diverged for run in entry.runs)} of {len(entry.runs)}"])
    given = verdict.comparison.reference_given
    method = (
        f"Each optimizer had {plural(verdict.comparison.budget, 'trial')}, "
        f"and {verdict.reference} {'is the reference' if given else 'was the best baseline on validation'}. "
        f"Intervals are {_CONFIDENCE}, over {len(verdict.entries[0].runs)} fresh seeds. "
        f"Differences are paired by seed, and corrected for {verdict.comparisons} comparisons. "
        f"They hold for these {verdict.comparison.test_examples:,} test examples."
    )
    if verdict.definition.average:
        method += f" {AVERAGED}"
    if capped := sum(run.record.capped for entry in verdict.entries for run in entry.runs):
        method += f" Where a diverged run has no usable figure, that of guessing stands in ({plural(capped, 'run')})."
    figures = {"comparison-1-differences": _differences_figure(verdict, rivals)}
    return Section(
        f"{verdict.name}: verdict", [*(_sentence(verdict, entry) for entry in rivals), method], table, figures
    )


def _differences_figure(verdict: Verdict, rivals: list[Entry]) -> Figure:
    data, layout = [], {}
    width = (1 + _GAP) / len(verdict.metrics)
    for number, metric in enumerate(verdict.metrics, 1):
        domain = [(number - 1) * width, min(number * width - _GAP, 1)]
        scale, unit = (100, "points; ") if metric.is_share else (1, "")
        unit += f"{'left' if metric.minimize else 'right'} is better"
        intervals = [verdict.difference(entry, metric) for entry in rivals]
        reach = 1.1 * scale * max(abs(i.mean) + i.half_width for i in intervals) or 1
        data.append(
            {
                "x": rounded(scale * i.mean for i in intervals),
                "y": [entry.optimizer for entry in rivals],
                "error_x": {"array": rounded(scale * i.half_width for i in intervals), "color": COLOURS[0]},
                "mode": "markers",
                "marker": {"size": 9, "color": COLOURS[0]},
                "xaxis": f"x{number}",
                "name": f"test {metric.name}",
            }
        )
        zero = {"zeroline": True, "zerolinecolor": TEXT, "range": rounded([-reach, reach])}
        layout[f"xaxis{number}".removesuffix("1")] = axis(f"test {metric.name} ({unit})", domain=domain, **zero)
    subtitle = f"Paired by seed; the {_CONFIDENCE} intervals hold together. One that crosses 0 is no clear difference."
    title = f"Difference from tuned {plain(verdict.reference)}"
    return figure(title, subtitle, data, showlegend=False, yaxis=axis(autorange="reversed"), **layout)


def _choices(verdict: Verdict) -> Section:
    metric = verdict.metric
    table = [["Optimizer", "Chosen", "Search's best", "On fresh seeds", "Overstated by"]]
    for entry in verdict.tuned:
        found, confirmed = (
            verdict.comparison.choices[entry.optimizer].search_best,
            mean_interval([run.value or 0 for run in entry.runs]),
        )
        luck = (confirmed.mean - found) * metric.sign
        figures = [f"{found:.4f}", show_interval(confirmed), f"{luck:+.4f}"]
        table.append([entry.optimizer, entry.origin, *figures])
    chosen = [f"{entry.optimizer}: {show_settings(entry.hyperparameters)}" for entry in verdict.tuned]
    note = f"Validation {metric.name}. The best of many trials is partly the luckiest seed."
    return Section(f"{verdict.name}: the chosen settings, and what the search overstated", [*chosen, note], table)


def _lines(title: str, subtitle: str, verdict: Verdict, x_axis: Any, lines: dict[str, tuple[Any, Any]]) -> Figure:
    data = [{"x": rounded(x), "y": rounded(y), "name": name, "mode": "lines"} for name, (x, y) in lines.items()]
    values = [value for _, y in lines.values() for value in y]
    y_axis = value_axis(verdict.metric.label, values, verdict.metric.log and min(values) > 0)
    return figure(title, subtitle, data, xaxis=x_axis, yaxis=y_axis, colorway=[*COLOURS, TEXT])


def _curves(verdict: Verdict) -> Section:
    total, metric = verdict.definition.epochs, verdict.metric
    epochs, marks = np.arange(1, total + 1), sorted({max(1, total // 4), max(1, total // 2), total})
    table = [["Optimizer", "Cost of an epoch", *(f"Epoch {n}" for n in marks), *(f"Compute {n}" for n in marks)]]
    for entry in verdict.tuned:
        best = (np.minimum if verdict.metric.minimize else np.maximum).accumulate(verdict.curves(entry), axis=1).mean(0)
        reached = [*marks, *(int(mark / entry.cost + 1e-9) for mark in marks)]
        table.append([entry.optimizer, f"{entry.cost:.2f}", *(f"{best[n - 1]:.4f}" if n else "" for n in reached)])
    shown = np.unique(np.linspace(0, total - 1, 100).round().astype(int))
    means = [(entry, verdict.curves(entry).mean(0)[shown]) for entry in verdict.tuned]
    subtitle = "The chosen settings, averaged over the fresh seeds"
    by_epoch = {entry.optimizer: (epochs[shown], mean) for entry, mean in means}
    by_compute = {entry.optimizer: (epochs[shown] * entry.cost, mean) for entry, mean in means}
    figures = {
        "comparison-2-epochs": _lines("Training by epoch", subtitle, verdict, axis("epoch"), by_epoch),
        "comparison-3-compute": _lines("Training by compute", subtitle, verdict, axis("epochs of SGD"), by_compute),
    }
    note = f"The best {metric.label} so far. Compute is in epochs of SGD, a backward pass counting as two forward."
    return Section(f"{verdict.name}: by epoch and by compute", [note], table, figures)


def _budgets(verdict: Verdict) -> Section:
    surveys = {optimizer: choice.survey for optimizer, choice in verdict.comparison.choices.items() if choice.survey}
    title = f"{verdict.name}: the best to expect from a budget"
    if not surveys:
        return Section(title, ["The studies have no survey trials to tell from."])
    marks = [n for n in (1, 3, 10, 30, 100, 300, 1000) if n <= max(map(len, surveys.values()))]
    table = [["Optimizer", *(plural(n, "trial") for n in marks)]]
    lines = {}
    for optimizer, values in surveys.items():
        cells = (f"{expected_best(values, n, verdict.metric.minimize):.4f}" if n <= len(values) else "" for n in marks)
        table.append([optimizer, *cells])
        budgets = np.unique(np.geomspace(1, len(values), 24).round().astype(int)).tolist()
        lines[optimizer] = budgets, [expected_best(values, n, verdict.metric.minimize) for n in budgets]
    note = f"The best {verdict.metric.label} of that many random survey trials; stopped ones' ends are inferred."
    x_axis = axis("trials", type="log", tickvals=marks)
    return Section(
        title, [note], table, {"comparison-4-budget": _lines("The best to expect", note, verdict, x_axis, lines)}
    )
