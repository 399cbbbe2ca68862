"""The report: one HTML file that needs no network."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files

import jinja2
from plotly.offline import get_plotlyjs

from study.views.sections import Section

_FIGURES = re.compile(r"(?:[-+−±\d.,%()e ]|to|of)+")  # a cell of these is never broken


@dataclass(frozen=True)
class Chapter:
    anchor: str
    title: str
    sections: list[Section]


def render_report(chapters: Sequence[Chapter]) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.tests["figures"] = _FIGURES.fullmatch
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(chapters=chapters, date=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC", plotly=get_plotlyjs())
