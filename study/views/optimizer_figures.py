"""The diagnostics that an optimizer's entry asks for, drawn for a study's best trials."""

from collections.abc import Sequence
from typing import Any

from objectives.optimizers.entry import Chart, Series
from study.analysis.diagnostics import Trace, traces_of
from study.analysis.sample import Sample
from study.views.style import COLOURS, Figure, axis, figure, rounded, value_axis

_DOMAINS = {1: [[0.0, 1]], 2: [[0, 0.4], [0.6, 1]]}


def chart_figure(sample: Sample, chart: Chart) -> Figure | None:
    data, layout = [], {}
    for panel, (series, domain) in enumerate(zip(chart.panels, _DOMAINS[len(chart.panels)], strict=True)):
        if not (traces := traces_of(sample, chart, series)):
            return None
        n = str(panel + 1) if panel else ""
        place = {"xaxis": f"x{n}", "yaxis": f"y{n}", "showlegend": not panel}
        data += [_line(trace, colour) | place for trace, colour in zip(traces, COLOURS, strict=False)]
        across = [x for trace in traces for x in trace.x]
        if chart.against:
            layout[f"xaxis{n}"] = _axis(chart.against, across, domain=domain, anchor=f"y{n}")
        else:
            whole_numbers = {"dtick": 1} if max(across) <= 8 else {}
            layout[f"xaxis{n}"] = axis("epoch", domain=domain, anchor=f"y{n}", **whole_numbers)
        layout[f"yaxis{n}"] = _axis(series, [y for trace in traces for y in trace.y], anchor=f"x{n}")
    return figure(chart.title, chart.subtitle, data, showlegend=True, **layout)


def _line(trace: Trace, colour: str) -> dict[str, Any]:
    look = {"mode": "lines+markers", "line": {"color": colour}, "marker": {"size": 4}, "legendgroup": trace.name}
    return {"name": trace.name, "x": rounded(trace.x), "y": rounded(trace.y, 3), **look}


def _axis(series: Series, values: Sequence[float | None], **settings: Any) -> dict[str, Any]:
    if series.is_share:
        return axis(series.label, range=[-0.03, 1.03], tickformat=".0%", **settings)
    return value_axis(series.label, values, True, **settings)
