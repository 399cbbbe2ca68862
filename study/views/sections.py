"""What is said of one study, in the report and at the top of its page in the dashboard."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.trial import TrialState

from objectives.metrics import Metric, objective_value
from objectives.spaces import readable
from study.analysis import Analysis
from study.analysis.answer import answer_of
from study.records.frozen import failures_of
from study.records.studies import Recommendation, read_record
from study.views.figures import draw_figures
from study.views.style import Figure
from study.views.words import derived_settings, plural, show_expected, show_failure, show_settings, without_paths

LEADING_ATTRIBUTES = ("definition", "space", "budget", "versions")
MOST_TRIALS, MOST_FAILURES = 10, 20
COUNTED = (TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True)
class Section:
    """The title, sentences and cells are plain text; the table's first row is its header."""

    title: str
    sentences: list[str] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)
    details: list[tuple[str, str]] = field(default_factory=list)  # a summary, and preformatted text behind it


def metric_of(study: optuna.Study) -> Metric:
    if record := read_record(study.user_attrs):
        return record.metric
    return objective_value(study.direction.name == "MINIMIZE", *(study.metric_names or ()))


def count_finished(study: optuna.Study) -> int:
    return len(study.get_trials(deepcopy=False, states=COUNTED))


def answer_section(study: optuna.Study, answer: Recommendation) -> Section:
    metric, sentences = metric_of(study), []
    if answer.expected:
        expected = show_expected(metric, answer.expected)
        sentences.append(f"{expected[0].upper()}{expected[1:]}.")
        if derived := derived_settings(read_record(study.user_attrs), answer.settings, answer.hyperparameters):
            sentences.append(f"In the paper's terms, {show_settings(derived).replace('=', ' = ')}.")
    if answer.parameters and answer.parameters[0].total is None:
        sentences.append("No parameter's effect stands out from seed noise, so no setting is known to beat another.")
    limit = "" if answer.limit is None else f" (no worse than {metric.show(answer.limit)})"
    table = [["Parameter", "Recommended", f"Safe range{limit}", "Share of the variance (90% interval)"]]
    table += [[one.label, one.recommended, one.safe, _share(one.total)] for one in answer.parameters]
    title = (
        f"{'Recommended setting' if answer.expected else 'No recommendation'} after {plural(answer.trials, 'trial')}"
    )
    return Section(title, sentences + answer.notes, table if answer.parameters else [])


def _share(index: tuple[float, float, float] | None) -> str:
    return "{:.0%} ({:.0%} to {:.0%})".format(*index) if index else "unknown"


def study_sections(study: optuna.Study, analysis: Analysis) -> list[Section]:
    sections = [
        answer_section(study, answer_of(analysis, count_finished(study))),
        Section("Findings", analysis.findings if analysis.details else []),
        Section("Figures", figures=draw_figures(study, analysis)),
        _trials(study),
        _failures(study),
        Section("Definition and versions", [], _definition(study)),
    ]
    return [section for section in sections if section.sentences or section.table or section.figures]


def _trials(study: optuna.Study) -> Section:
    metric = metric_of(study)
    trials = [trial for trial in study.get_trials(deepcopy=False, states=COUNTED) if trial.value is not None]
    trials.sort(key=lambda trial: (trial.state != TrialState.COMPLETE, metric.sign * (trial.value or 0)))
    rows = [
        [
            str(trial.number),
            trial.state.name.lower(),
            metric.show(trial.value or 0),
            show_settings(readable(trial.params)),
        ]
        for trial in trials[:MOST_TRIALS]
    ]
    note = f"The best {len(rows)} of {len(trials)}. A single trial's value is partly the luck of its seed."
    return Section("Trials", [note] if rows else [], rows and [["Trial", "State", metric.label, "Setting"], *rows])


def _failures(study: optuna.Study) -> Section:
    failures = failures_of(study)
    details = [
        (without_paths(show_failure(one)), without_paths(one.traceback or "There is no traceback."))
        for one in failures[-MOST_FAILURES:]
    ]
    some = f"; these are the last {len(details)}" if len(failures) > len(details) else ""
    note = f"{plural(len(failures), 'trial')} failed{some}."
    return Section("Failed trials", [note] if failures else [], details=details)


def _flattened(prefix: str, value: Any, depth: int = 1) -> Iterator[list[str]]:
    if isinstance(value, Mapping) and value and depth:
        for key, inner in value.items():
            yield from _flattened(f"{prefix}: {key}", inner, depth - 1)
    elif value is not None:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        yield [prefix, without_paths(text)]


def _definition(study: optuna.Study) -> list[list[str]]:
    attributes = {
        key: value
        for key, value in study.user_attrs.items()
        if key != "recommendation" or "uid" not in study.user_attrs
    }
    states = Counter(trial.state.name.lower() for trial in study.get_trials(deepcopy=False))
    rows = [
        ["Setting", "Value"],
        ["direction", study.direction.name.lower()],
        ["trials", ", ".join(f"{count} {state}" for state, count in sorted(states.items())) or "none"],
    ]
    for key in dict.fromkeys([*LEADING_ATTRIBUTES, *sorted(attributes)]):
        if key in attributes:
            rows += _flattened(key, attributes[key])
    return [*rows, ["report written with", f"optuna {optuna.__version__}"]]
