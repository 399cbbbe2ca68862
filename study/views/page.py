"""The report: one HTML file that needs no network."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import jinja2
import optuna
from plotly.offline import get_plotlyjs

from study.analysis import Index, analyse
from study.analysis.summary import Details
from study.views.figures import draw_figures
from study.views.style import Figure

LEADING_ATTRIBUTES = ("definition", "space", "budget", "versions")


@dataclass(frozen=True)
class Section:
    """The title, sentences and cells are plain text; the table's first row is its header."""

    title: str
    sentences: list[str] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)


def render_report(studies: Sequence[optuna.Study], sections: Sequence[Section] = ()) -> str:
    """Each study's findings, then `sections`, then each study's figures, then what each study was."""
    findings, figures, records = [], [], []
    for study in studies:
        name, analysis = study.study_name, analyse(study)
        findings.append(Section(f"{name}: findings", analysis.findings))
        if details := analysis.details:
            figures.append(Section(f"{name}: sensitivity", [], _parameter_table(details), draw_figures(details)))
        records.append(Section(f"{name}: definition and versions", [], _record(study)))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(
        names=[study.study_name for study in studies],
        sections=[*findings, *sections, *figures, *records],
        plotly=get_plotlyjs(),
    )


def _interval(index: Index) -> str:
    return f"{index.value:.3f} ({index.low:.3f} to {index.high:.3f})"


def _parameter_table(details: Details) -> list[list[str]]:
    found, slices = details.sensitivity, details.advice.safety.slices if details.advice else {}
    rows = [["Parameter", "Total index (90%)", "First-order index (90%)", "Recommended", "Safe range"]]
    for name in (name for name in found.total if name in details.curves):
        axis, near = details.curves[name].axis, slices.get(name)
        advice = [axis.text(near.recommended), near.safe_text] if near else ["not used", ""]
        rows.append([axis.label, _interval(found.total[name]), _interval(found.first[name]), *advice])
    return rows


def _flattened(prefix: str, value: Any, depth: int = 1) -> Iterator[list[str]]:
    if isinstance(value, Mapping) and value and depth:
        for key, inner in value.items():
            yield from _flattened(f"{prefix}: {key}", inner, depth - 1)
    else:
        yield [prefix, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)]


def _record(study: optuna.Study) -> list[list[str]]:
    attributes = study.user_attrs
    states = [trial.state.name.lower() for trial in study.get_trials(deepcopy=False)]
    rows = [
        ["Setting", "Value"],
        ["direction", study.direction.name.lower()],
        ["trials", ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states))) or "none"],
    ]
    for key in dict.fromkeys([*LEADING_ATTRIBUTES, *sorted(attributes)]):
        if key in attributes:
            rows += _flattened(key, attributes[key])
    return [*rows, ["report written with", f"optuna {optuna.__version__}"]]
