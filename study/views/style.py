"""The look that every figure shares: plain Plotly dicts that read well in a card of 550 × 450 or more."""

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from objectives.spaces import Range, other_form
from study.analysis.axes import Axis, number

Figure = dict[str, Any]

# No grey has enough contrast on both a light and a dark page, so a figure brings its own paper.
TEXT, PAPER = "#33373d", "#ffffff"
LINE_LENGTH = 80  # characters of small text
GRID = "rgba(128,134,143,0.2)"
CLEAR = "rgba(0,0,0,0)"
COLOURS = ("#2f86d6", "#e08a1e", "#1fa37c", "#b266d1", "#d6608f", "#8c9a2b")
DIVERGED = "#e5484d"


def plain(text: object, longest: int | None = None) -> str:
    """Plotly reads labels as markup, so users' text goes through here."""
    words = str(text)
    if longest and len(words) > longest:
        start = (longest - 1) // 3  # names tend to differ at their ends
        words = f"{words[:start]}…{words[start + 1 - longest :]}"
    return html.escape(words, quote=False)


def faded(colour: str, opacity: float) -> str:
    return f"rgba({','.join(str(int(colour[i : i + 2], 16)) for i in (1, 3, 5))},{opacity})"


def rounded(values: Iterable[Any], digits: int = 4) -> list[float | None]:
    """Short, valid JSON: every open dashboard fetches each figure again every ten seconds."""
    return [float(f"{value:.{digits}g}") if value is not None and math.isfinite(value) else None for value in values]


def figure(title: str, subtitle: str, data: list[dict[str, Any]], **layout: Any) -> Figure:
    """`title` and `subtitle` are markup."""
    lines = textwrap.wrap(subtitle, LINE_LENGTH, break_long_words=False, break_on_hyphens=False)
    shared = {
        "title": {
            "text": f"<b>{title}</b>",
            "subtitle": {"text": "<br>".join(lines), "font": {"size": 12, "color": TEXT}},
            "x": 0.015,
            "y": 0.975,
            "yanchor": "top",
            "font": {"size": 16},
        },
        "font": {"color": TEXT, "size": 12, "family": "Roboto, Helvetica, Arial, sans-serif"},
        "paper_bgcolor": PAPER,
        "plot_bgcolor": CLEAR,
        "colorway": list(COLOURS),
        "margin": {"l": 62, "r": 18, "t": 50 + 16 * len(lines), "b": 48},
        "legend": {"orientation": "h", "x": 0, "yref": "container", "y": 0.005, "yanchor": "bottom", "bgcolor": CLEAR},
        "modebar": {"bgcolor": CLEAR, "color": GRID, "activecolor": TEXT},
        "hovermode": "closest",
        "uirevision": title,
    }
    return {"data": data, "layout": shared | layout}


def with_note(drawn: Figure, note: str) -> Figure:
    """Beside its title."""
    title = drawn["layout"]["title"]
    text = f"{title['text']} <span style='font-size:12px'>{note}</span>"
    return drawn | {"layout": drawn["layout"] | {"title": title | {"text": text}}}


def axis(title: str = "", **settings: Any) -> dict[str, Any]:
    look = {"gridcolor": GRID, "linecolor": GRID, "zeroline": False, "automargin": True}
    return {"title": {"text": title, "standoff": 6}, **look, **settings}


def _round_values(low: float, high: float, log: bool, most: int) -> list[float]:
    def within(values: Iterable[float]) -> list[float]:
        slack = 1e-9 * (low if log else high - low)
        return [value for value in values if low - slack <= value <= high + slack]

    if log and high > 7 * low:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        for multiples in ((1, 2, 5), (1, 3), (1,)):
            values = within(multiple * 10.0**power for power in powers for multiple in multiples)
            if len(values) <= most:
                break
        return values[:: math.ceil(len(values) / most)]
    if high <= low:
        return [low]
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(unit * multiple for multiple in (1, 2, 2.5, 5, 10) if (high - low) / (unit * multiple) <= most)
    return within(step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1))


def _tick(value: float) -> str:
    if value and not 1e-3 <= abs(value) < 1e6:
        mantissa, exponent = f"{value:.8e}".split("e")
        return f"{float(mantissa):.9g}e{int(exponent)}"
    return f"{value:.9g}"


def value_axis(title: str, values: Iterable[float | None], log: bool, **settings: Any) -> dict[str, Any]:
    """An axis that spans `values`. Plotly's own log ticks read 2, 5, 0.1, 2, 5, so these are written in full."""
    known = [value for value in values if value is not None and math.isfinite(value) and (value > 0 or not log)]
    if not known or min(known) == max(known):
        return axis(title, **settings)
    ends = np.log10([min(known), max(known)]) if log else np.array([min(known), max(known)])
    ends = ends + 0.05 * (ends[1] - ends[0]) * np.array([-1, 1])
    if log:
        ticks = _round_values(10 ** ends[0], 10 ** ends[1], True, 7)
        settings |= {"type": "log", "tickvals": rounded(ticks, 9), "ticktext": [_tick(tick) for tick in ticks]}
    return axis(title, range=rounded(ends, 9), **settings)


def parameter_axis(parameter: Axis, most_ticks: int = 4, **settings: Any) -> dict[str, Any]:
    """Traces are drawn at positions in [0, 1], and the ticks give the reader's values."""
    if parameter.choices or (parameter.levels or math.inf) <= most_ticks + 1:
        positions: Sequence[float] = parameter.nodes[:: math.ceil(len(parameter.nodes) / 12)].tolist()
        texts = [plain(parameter.text(position), 14) for position in positions]
    else:
        span = parameter.domain
        assert isinstance(span, Range)
        values = _round_values(span.low, span.high, span.log, most_ticks)
        values = [value for value in values if not span.integer or value == round(value)]
        positions = [parameter.position(value) for value in values]
        texts = [
            _tick(round(other_form(parameter.name, value), 12) if parameter.complement else value) for value in values
        ]
    ends = [1.03, -0.03] if parameter.complement else [-0.03, 1.03]
    return axis(plain(parameter.label, 28), tickvals=rounded(positions), ticktext=texts, range=ends, **settings)


def band(x: Sequence[Any], low: Iterable[float], high: Iterable[float], colour: str, digits: int = 4) -> dict[str, Any]:
    return {
        "x": [*x, *x[::-1]],
        "y": rounded([*low, *list(high)[::-1]], digits),
        "mode": "none",
        "fill": "toself",
        "fillcolor": faded(colour, 0.2),
        "hoverinfo": "skip",
        "showlegend": False,
    }


def hover(parameter: Axis, positions: Iterable[float], values: Iterable[float]) -> dict[str, Any]:
    pairs = zip(positions, values, strict=True)
    return {"text": [f"{plain(parameter.text(x), 40)}: {number(y)}" for x, y in pairs], "hoverinfo": "text"}
