"""A verdict in sentences, tables and figures, for the terminal, the report and the dashboard alike."""

import math
from typing import Any

import numpy as np

from objectives.metrics import Metric
from study.analysis.findings import AVERAGED
from study.comparison.statistics import LEVEL, Interval, expected_best, mean_interval
from study.comparison.verdict import Entry, Verdict
from study.views.sections import Section
from study.views.style import COLOURS, TEXT, Figure, axis, figure, plain, rounded, value_axis
from study.views.words import plural, show_settings, without_paths

_GAP = 0.08  # of the width, between panels
_CONFIDENCE = f"{1 - LEVEL:.0%}"


def verdict_sections(verdict: Verdict) -> list[Section]:
    pairs = [_pairs(verdict)] if len(verdict.tuned) > 2 else []
    return [_scores(verdict), *pairs, _choices(verdict), _curves(verdict), _budgets(verdict)]


def _show(value: float, metric: Metric, signed: bool = False, size: float = 0) -> str:
    """A share is in per cent. Of anything else, `size` or else the value keeps at least two significant digits."""
    size = size or abs(value)
    needed = 1 - math.floor(math.log10(size)) if 0 < size < 1 else 0
    scale, digits = (100, 2) if metric.is_share else (1, min(max(4, needed), 12))
    return f"{scale * value:{'+' if signed else ''}.{digits}f}"


def show_interval(interval: Interval, metric: Metric, signed: bool = False) -> str:
    if not math.isfinite(interval.half_width):
        return _show(interval.mean, metric, signed)
    size = max(abs(interval.mean), interval.half_width)
    return f"{_show(interval.mean, metric, signed, size)} ± {_show(interval.half_width, metric, size=size)}"


def heading_of(metric: Metric) -> str:
    return f"Test {metric.name}{_unit(metric)}"


def _unit(metric: Metric, of_a_difference: bool = False) -> str:
    return (", points" if of_a_difference else ", %") if metric.is_share else ""


def _outcome(differences: dict[Metric, Interval]) -> str:
    signs = {metric: metric.sign * interval.sign for metric, interval in differences.items()}
    clear = [f"{'better' if sign < 0 else 'worse'} {metric.name}" for metric, sign in signs.items() if sign]
    return " and ".join(clear) or "no clear difference"


def outcome_of(verdict: Verdict, entry: Entry) -> str:
    return _outcome({metric: verdict.difference(entry, metric) for metric in verdict.metrics})


def scores_table(verdict: Verdict) -> list[list[str]]:
    less = f"Less {verdict.reference}'s"
    headings = (cell for metric in verdict.metrics for cell in (heading_of(metric), less + _unit(metric, True)))
    table = [["Optimizer", *headings, "Diverged"]]
    for entry in verdict.entries:
        row = [entry.label]
        for metric in verdict.metrics:
            difference = (
                show_interval(verdict.difference(entry, metric), metric, True) if entry in verdict.rivals else ""
            )
            row += [show_interval(verdict.level(entry, metric), metric), difference]
        table.append([*row, f"{sum(run.record.diverged for run in entry.runs)} of {len(entry.runs)}"])
    return table


def method_of(verdict: Verdict) -> str:
    given, runs = verdict.comparison.reference_given, [run for entry in verdict.entries for run in entry.runs]
    method = (
        f"Each optimizer had {plural(verdict.comparison.budget, 'trial')}, "
        f"and {verdict.reference} {'is the reference' if given else 'was the best baseline on validation'}. "
        f"Intervals are {_CONFIDENCE}, over {len(verdict.entries[0].runs)} fresh seeds. "
        f"Differences are paired by seed, and corrected for {verdict.comparisons} comparisons. "
        f"They hold for these {verdict.comparison.test_examples:,} test examples."
    )
    if verdict.definition.average:
        method += f" {AVERAGED}"
    if capped := sum(run.record.capped for run in runs):
        method += f" Where a diverged run has no usable figure, that of guessing stands in ({plural(capped, 'run')})."
    if failed := [run for run in runs if run.state == "FAIL"]:
        method += f" {len(failed)} of those failed outright ({without_paths(failed[0].record.error or 'by hand')})."
    return method


def staleness(verdict: Verdict) -> list[str]:
    grown = f"a search now has {plural(verdict.trials_now, 'trial')}, not {verdict.comparison.budget}"
    change = "a search was deleted and made again" if verdict.replaced else grown
    return [f"This verdict is older than its studies: {change}. Run compare again."] * verdict.is_stale


def _scores(verdict: Verdict) -> Section:
    outcomes = [f"{one.optimizer} against {verdict.reference}: {outcome_of(verdict, one)}." for one in verdict.rivals]
    figures = {"comparison-1-differences": _differences_figure(verdict, verdict.rivals)}
    sentences = [*staleness(verdict), *outcomes, method_of(verdict)]
    return Section("On the test split", sentences, scores_table(verdict), figures)


def _pairs(verdict: Verdict) -> Section:
    table = [["First", "Second", *(f"Test {m.name}{_unit(m, True)}" for m in verdict.metrics), "The first has"]]
    for first, second in verdict.pairs:
        found = {metric: verdict.between(first, second, metric) for metric in verdict.metrics}
        cells = (show_interval(interval, metric, True) for metric, interval in found.items())
        table.append([first.optimizer, second.optimizer, *cells, _outcome(found)])
    note = (
        f"The first's less the second's. These intervals are wider, so that those of all {len(table) - 1} pairs hold."
    )
    return Section("Every pair", [note], table)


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
    unit = _unit(metric)
    table = [
        ["Optimizer", "Chosen", f"In the search{unit}", f"On fresh seeds{unit}", f"Overstated by{_unit(metric, True)}"]
    ]
    for entry in verdict.tuned:
        found = verdict.comparison.choices[entry.optimizer].search_value
        confirmed = mean_interval([run.value or 0 for run in entry.runs])
        before, luck = "", ""
        if found is not None:
            before, luck = _show(found, metric), _show((confirmed.mean - found) * metric.sign, metric, True, abs(found))
        table.append([entry.optimizer, entry.origin, before, show_interval(confirmed, metric), luck])
    chosen = [f"{entry.optimizer}: {show_settings(entry.hyperparameters)}" for entry in verdict.tuned]
    note = f"Each chosen setting's own validation {metric.name}. The best of many trials is partly the luckiest seed."
    return Section("The chosen settings, and what the search overstated", [*chosen, note], table)


def _lines(title: str, subtitle: str, verdict: Verdict, x_axis: Any, lines: dict[str, tuple[Any, Any]]) -> Figure:
    data = [{"x": rounded(x), "y": rounded(y), "name": name, "mode": "lines"} for name, (x, y) in lines.items()]
    values = [value for _, y in lines.values() for value in y]
    y_axis = value_axis(plain(verdict.metric.label), values, verdict.metric.log and min(values) > 0)
    y_axis |= {"tickformat": "~%"} if verdict.metric.is_share else {}
    return figure(title, subtitle, data, xaxis=x_axis, yaxis=y_axis, colorway=[*COLOURS, TEXT])


def _curves(verdict: Verdict) -> Section:
    total, metric = verdict.definition.epochs, verdict.metric
    epochs, marks = np.arange(1, total + 1), sorted({max(1, total // 4), max(1, total // 2), total})
    table = [["Optimizer", "Cost of an epoch", *(f"Epoch {n}" for n in marks), *(f"Compute {n}" for n in marks)]]
    for entry in verdict.tuned:
        best = (np.minimum if verdict.metric.minimize else np.maximum).accumulate(verdict.curves(entry), axis=1).mean(0)
        reached = [*marks, *(int(mark / entry.cost + 1e-9) for mark in marks)]
        table.append(
            [entry.optimizer, f"{entry.cost:.2f}", *(_show(best[n - 1], metric) if n else "" for n in reached)]
        )
    shown = np.unique(np.linspace(0, total - 1, 100).round().astype(int))
    means = [(entry, verdict.curves(entry).mean(0)[shown]) for entry in verdict.tuned]
    subtitle = "The chosen settings, averaged over the fresh seeds"
    by_epoch = {entry.optimizer: (epochs[shown], mean) for entry, mean in means}
    by_compute = {entry.optimizer: (epochs[shown] * entry.cost, mean) for entry, mean in means}
    figures = {
        "comparison-2-epochs": _lines("Training by epoch", subtitle, verdict, axis("epoch"), by_epoch),
        "comparison-3-compute": _lines("Training by compute", subtitle, verdict, axis("epochs of SGD"), by_compute),
    }
    note = f"The best {metric.label} so far{_unit(metric)}."
    note += " Compute is in epochs of SGD, a backward pass counting as two forward."
    return Section("By epoch and by compute", [note], table, figures)


def _budgets(verdict: Verdict) -> Section:
    surveys = {optimizer: choice.survey for optimizer, choice in verdict.comparison.choices.items() if choice.survey}
    title = "The best to expect from a budget"
    if not surveys:
        return Section(title, ["The studies have no survey trials to tell from."])
    marks = [n for n in (1, 3, 10, 30, 100, 300, 1000) if n <= max(map(len, surveys.values()))]
    table = [["Optimizer", *(plural(n, "trial") for n in marks)]]
    lines = {}
    for optimizer, values in surveys.items():
        cells = (
            _show(expected_best(values, n, verdict.metric.minimize), verdict.metric) if n <= len(values) else ""
            for n in marks
        )
        table.append([optimizer, *cells])
        budgets = np.unique(np.geomspace(1, len(values), 24).round().astype(int)).tolist()
        lines[optimizer] = budgets, [expected_best(values, n, verdict.metric.minimize) for n in budgets]
    note = f"The best {verdict.metric.label} of that many random survey trials{_unit(verdict.metric)}."
    note += " Stopped ones' ends are inferred."
    x_axis = axis("trials", type="log", tickvals=marks)
    return Section(
        title, [note], table, {"comparison-4-budget": _lines("The best to expect", plain(note), verdict, x_axis, lines)}
    )
