"""The findings and the Sobol indices, drawn."""

import textwrap
from collections.abc import Sequence
from typing import Any

from study.analysis import Index
from study.analysis.summary import Details
from study.views.style import COLOURS, LINE_LENGTH, TEXT, Figure, axis, faded, figure, plain, rounded

MOST_BARS = 10
MOST_LINES = 23
WHY_OPTUNA_DIFFERS = (
    "Optuna's own importance chart (PED-ANOVA) asks which values the best trials share, so it may rank them otherwise."
)


def findings_figure(findings: Sequence[str]) -> Figure:
    lines: list[str] = []
    for finding in findings:
        wrapped = textwrap.wrap(
            finding, LINE_LENGTH, break_on_hyphens=False, initial_indent="• ", subsequent_indent="\u00a0\u00a0"
        )
        if len(lines) + len(wrapped) > MOST_LINES:
            lines.append("… and more in the full report.")
            break
        lines += wrapped
    text = {"text": "<br>".join(map(plain, lines)), "align": "left", "showarrow": False, "font": {"size": 12}}
    corner = {"xref": "paper", "yref": "paper", "x": 0, "y": 1, "xanchor": "left", "yanchor": "top"}
    hidden = {"visible": False, "fixedrange": True}
    return figure(
        "Findings",
        "The full report has the tables: python -m study.report",
        [],
        annotations=[text | corner],
        xaxis=hidden,
        yaxis=hidden,
        margin={"l": 6, "r": 6, "t": 68, "b": 4},
    )


def _bars(name: str, rows: Sequence[float], indices: Sequence[Index], colour: str, width: float) -> dict[str, Any]:
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "y": list(rows),
        "x": rounded(index.value for index in indices),
        "width": width,
        "marker": {"color": faded(colour, 0.45), "line": {"color": colour, "width": 1}},
        "error_x": {
            "array": rounded(index.high - index.value for index in indices),
            "arrayminus": rounded(index.value - index.low for index in indices),
            "color": TEXT,
            "thickness": 1.5,
            "width": 3,
        },
        "hovertext": [f"{index.value:.1%} ({index.low:.1%} to {index.high:.1%})" for index in indices],
        "hoverinfo": "text",
    }


def indices_figure(details: Details, note: str = "") -> Figure:
    found = details.sensitivity
    labels = {one.name: plain(one.label, 22) for one in details.sample.axes}
    names = [name for name in found.total if name in labels][:MOST_BARS]
    pairs = [pair for pair, index in found.pairs.items() if index.value >= 0.01][:3]
    ticks = [*(labels[name] for name in names), *(f"{labels[a]} × {labels[b]}" for a, b in pairs), "seed noise"]
    rows = range(len(names))
    data = [
        _bars("total", [row - 0.19 for row in rows], [found.total[name] for name in names], COLOURS[0], 0.36),
        _bars("alone (first-order)", [row + 0.19 for row in rows], [found.first[n] for n in names], COLOURS[1], 0.36),
        _bars("pair", range(len(names), len(ticks) - 1), [found.pairs[pair] for pair in pairs], COLOURS[2], 0.45),
        _bars("noise (of all variance)", [len(ticks) - 1], [found.noise], TEXT, 0.45),
    ]
    subtitle = (
        f"Sobol indices of {plain(found.scale, 30)}, with 90% intervals, fitted to {found.n_trials} trials"
        if found.detected
        else f"No effect stands out from seed noise in {found.n_trials} trials, so the shares are unknown"
    )
    some = f"; the first {MOST_BARS} of {len(labels)} parameters" if len(labels) > MOST_BARS else ""
    return figure(
        "Which parameters matter",
        f"{subtitle}{some}. {note}",
        [trace for trace in data if trace["y"]],
        barmode="overlay",
        xaxis=axis("share of variance", range=[0, 1.02], tickformat=".0%"),
        yaxis=axis(tickvals=list(range(len(ticks))), ticktext=ticks, range=[len(ticks) - 0.4, -0.6], showgrid=False)
        | {"ticklabelstandoff": 6},
    )


def epochs_figure(details: Details) -> Figure | None:
    by_epoch = {epoch: found for epoch, found in details.by_epoch.items() if found}
    if not by_epoch:
        return None
    labels = {one.name: one.label for one in details.sample.axes}
    names = sorted(labels, key=lambda name: -max(found[name] for found in by_epoch.values()))
    epochs = list(by_epoch)
    data = []
    for name, colour in zip(names, COLOURS, strict=False):
        line = {"x": epochs, "y": rounded(totals[name] for totals in by_epoch.values()), "mode": "lines+markers"}
        data.append(line | {"name": plain(labels[name], 16), "line": {"color": colour}})
    ticks = [f"{epoch}" if epoch in by_epoch else f"{epoch}<br>(only noise)" for epoch in details.by_epoch]
    first, last = min(details.by_epoch), max(details.by_epoch)
    pad = 0.05 * (last - first)
    unit = "epoch" if details.sample.record else "step"
    return figure(
        "What matters as training goes on",
        f"Total indices had every trial ended at that {unit}; the early ones are rough, and have no intervals",
        data,
        showlegend=True,
        xaxis=axis(unit, tickvals=list(details.by_epoch), ticktext=ticks, range=[first - pad, last + pad]),
        yaxis=axis("share of variance", range=[-0.02, 1.02], tickformat=".0%"),
    )
