"""Effect curves, slices through the best settings, and maps of pairs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from study.analysis.axes import Axis, number
from study.analysis.effects import Curve, Map
from study.analysis.sample import Sample
from study.analysis.summary import Details
from study.views import style
from study.views.style import COLOURS, DIVERGED, TEXT, Figure, plain, rounded

PANELS = 6
MOST_POINTS = 200
SHADES = ("#f6e96b", "#7fcf72", "#2a9d8f", "#33638d", "#3d2f6b")  # from best to worst

Trace = dict[str, Any]


def _digits(values: np.ndarray) -> int:
    """Enough significant digits to show differences of a thousandth of the spread."""
    spread = np.ptp(values)
    return 4 + max(0, math.ceil(math.log10(abs(values).max() / spread))) if spread else 4


def _trials(sample: Sample, x: Axis, heights: np.ndarray, marker: Trace, digits: int = 3) -> list[Trace]:
    """The trials' positions along `x`, with the diverged ones in red. A height of NaN hides a trial."""
    j = sample.axes.index(x)
    rows = np.flatnonzero(sample.active[:, j] & np.isfinite(heights))
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_POINTS)).astype(int)]
    cross = {"symbol": "x", "size": marker["size"] + 2, "color": DIVERGED}
    if marker.get("symbol") == "line-ns":
        cross = marker | {"line": {"width": 1, "color": DIVERGED}}
    lost = sample.diverged | sample.failed
    groups = (("trial", rows[~lost[rows]], marker), ("diverged or failed", rows[lost[rows]], cross))
    return [
        {
            "name": name,
            "x": sample.positions[kept, j].round(3).tolist(),
            "y": rounded(heights[kept], digits),
            "mode": "markers",
            "marker": look,
            "hoverinfo": "skip",
        }
        for name, kept, look in groups
        if len(kept)
    ]


def _some(sample: Sample) -> str:
    return f". At most {MOST_POINTS} trials are drawn" if len(sample.trials) > MOST_POINTS else ""


def _curve(curve: Curve, name: str, digits: int) -> list[Trace]:
    x = curve.positions.round(3).tolist()
    line = {"name": name, "x": x, "y": rounded(curve.values, digits)}
    line |= style.hover(curve.axis, curve.positions, curve.values)
    if not curve.axis.choices:
        shade = style.band(x, curve.low, curve.high, COLOURS[0], digits)
        return [shade, line | {"mode": "lines", "line": {"color": COLOURS[0], "width": 2.5}}]
    errors = {"array": rounded(curve.high - curve.values), "arrayminus": rounded(curve.values - curve.low)}
    return [line | {"mode": "markers", "marker": {"color": COLOURS[0], "size": 9}, "error_y": errors}]


def _panels(
    title: str, subtitle: str, sample: Sample, panels: Sequence[tuple[Axis, list[Trace]]], span: Sequence[float]
) -> Figure:
    """Small plots on one vertical scale, so that their slopes can be compared."""
    columns = len(panels) if len(panels) <= 3 else math.ceil(len(panels) / 2)
    rows = math.ceil(len(panels) / columns)
    data, layout, named = [], {}, set()
    for i, (parameter, traces) in enumerate(panels):
        row, column = divmod(i, columns)
        n = str(i + 1) if i else ""
        across = [column / columns + 0.025 * bool(column), (column + 1) / columns - 0.025 * (column < columns - 1)]
        up = [0, 1] if rows == 1 else [[0.59, 1], [0, 0.41]][row]
        layout[f"xaxis{n}"] = style.parameter_axis(parameter, 4 if columns > 2 else 6, domain=across, anchor=f"y{n}")
        layout[f"yaxis{n}"] = style.value_axis(
            "" if column else plain(sample.scale.metric, 22),
            span,
            sample.scale.log,
            domain=up,
            anchor=f"x{n}",
            showticklabels=not column,
        )
        for trace in traces:
            name = trace.get("name")
            listed = name is not None and name not in named
            named.add(name)
            data.append(trace | {"xaxis": f"x{n}", "yaxis": f"y{n}", "showlegend": listed, "legendgroup": name})
    return style.figure(title, subtitle, data, **layout)


def effects_figure(details: Details, names: Sequence[str]) -> Figure:
    sample = details.sample
    known = sample.values[np.isfinite(sample.values)]
    digits = _digits(known)
    dots = {"size": 4, "color": style.faded(TEXT, 0.45)}
    panels = [
        (one.axis, _trials(sample, one.axis, sample.values, dots, digits - 1) + _curve(one, "average", digits))
        for one in (details.curves[name] for name in names)
    ]
    span = [known.min(), known.max(), *(f(details.curves[name].values) for name in names for f in (min, max))]
    mean = "Geometric mean" if sample.scale.log else "Mean"
    subtitle = (
        f"{mean} over the whole ranges of the other parameters, with a 90% band; dots ran to the end{_some(sample)}"
    )
    return _panels("Each parameter's effect", subtitle, sample, panels, span)


def near_best_figure(details: Details, names: Sequence[str]) -> Figure:
    assert details.advice
    sample, safety, expected = details.sample, details.advice.safety, details.advice.expected
    scale = sample.scale
    slices = [safety.slices[name] for name in names]
    best, limit = scale.score(np.array([expected.value, safety.limit]))
    seen = scale.score(np.concatenate([np.r_[one.curve.low, one.curve.high] for one in slices]))
    # Cut off well above the limit, or a cliff would flatten all that matters here.
    top = max(min(seen.max(), best + 6 * (limit - best)), best + 1.5 * (limit - best))
    bottom = max(seen.min(), best - 3 * (limit - best))
    rug, floor, ceiling = scale.value(np.array([bottom - 0.08 * (top - bottom), bottom, top]))
    digits = _digits(np.array([floor, ceiling]))
    level, value = rounded([safety.limit, expected.value], digits)
    ticks = {"symbol": "line-ns", "size": 7, "line": {"width": 1, "color": style.faded(TEXT, 0.45)}}
    panels = []
    for one in slices:
        parameter = one.curve.axis
        safe = one.safe if parameter.choices or not len(one.safe) else one.safe[[0, -1]]
        marks: list[Trace] = [
            {"x": [0, 1], "y": [level] * 2, "mode": "lines", "line": {"color": TEXT, "width": 1, "dash": "dot"}},
            {
                "name": "safe range",
                "x": rounded(safe),
                "y": [level] * len(safe),
                "mode": "markers" if parameter.choices else "lines+markers",
                "line": {"color": COLOURS[2], "width": 4},
                "marker": {"color": COLOURS[2], "size": 6, "symbol": "square"},
            },
            {
                "name": "recommended",
                "x": rounded([one.recommended]),
                "y": [value],
                "mode": "markers",
                "marker": {"color": COLOURS[1], "size": 10, "symbol": "diamond"},
            },
        ]
        trials = _trials(sample, parameter, np.full(len(sample.values), rug), ticks, digits - 1)
        traces = trials + _curve(one.curve, "expected", digits) + [mark | {"hoverinfo": "skip"} for mark in marks]
        panels.append((parameter, traces))
    subtitle = (
        f"One parameter moves, the rest stay as recommended; 90% band. Safe: no worse than {number(safety.limit)}"
    )
    return _panels("Near the best settings", subtitle + _some(sample), sample, panels, [rug, ceiling])


def map_figure(details: Details, found: Map) -> Figure:
    sample, slices = details.sample, details.advice.safety.slices if details.advice else {}
    scale = sample.scale
    # Colours that spanned the map alone would dress up a flat surface as a landscape.
    extent = np.r_[found.values.ravel(), np.nanquantile(sample.values, [0.25, 0.75])]
    key = style.value_axis("", extent, scale.log)
    log = key.get("type") == "log"
    shown, extent = (np.log10(found.values), np.log10(extent[extent > 0])) if log else (found.values, extent)
    bar: Trace = {"title": {"text": plain(scale.metric, 30), "side": "right"}, "thickness": 14, "outlinewidth": 0}
    if log:
        bar |= {"tickvals": rounded(np.log10(key["tickvals"])), "ticktext": key["ticktext"]}
    shades = SHADES if scale.sign > 0 else SHADES[::-1]
    surface = {
        "type": "heatmap",
        "x": rounded(found.x_positions),
        "y": rounded(found.y_positions),
        "z": [rounded(row, _digits(extent) - 1) for row in shown],
        "zmin": float(extent.min()),
        "zmax": float(extent.max()),
        "zsmooth": False if found.x.levels or found.y.levels else "best",
        "colorscale": [[i / (len(shades) - 1), shade] for i, shade in enumerate(shades)],
        "colorbar": bar,
        "hoverinfo": "skip" if log else "z",
    }
    j = sample.axes.index(found.y)
    dots = {"size": 4.5, "color": "#fff", "line": {"width": 0.8, "color": "#333"}}
    data = [surface, *_trials(sample, found.x, np.where(sample.active[:, j], sample.positions[:, j], np.nan), dots)]
    if found.x.name in slices and found.y.name in slices:
        x, y = (rounded([slices[one.name].recommended]) for one in (found.x, found.y))
        diamond = {"color": COLOURS[1], "size": 13, "symbol": "diamond", "line": {"width": 1.5, "color": "#222"}}
        data.append({"name": "recommended", "x": x, "y": y, "mode": "markers", "marker": diamond, "hoverinfo": "skip"})
    averaged = ", averaged over the other parameters" if len(sample.axes) > 2 else ""
    caveat = "yellower is better" if details.sensitivity.detected else "no pattern here stands out from noise"
    return style.figure(
        f"{plain(found.x.label, 28)} × {plain(found.y.label, 28)}",
        f"Expected {plain(scale.metric, 30)}{averaged}; {caveat}{_some(sample)}",
        data,
        showlegend=True,
        xaxis=style.parameter_axis(found.x, 8, showgrid=False),
        yaxis=style.parameter_axis(found.y, 8, showgrid=False),
    )
