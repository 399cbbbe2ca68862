"""Figures saved in a study, where plain optuna-dashboard finds them.

The layout of the rows is that of `optuna_dashboard.save_plotly_graph_object`, which commits each 2 kB on its own, so
that readers see half-written figures, and takes a second to import. A test reads these rows back with the dashboard.
"""

import json
from collections.abc import Collection, Mapping

import optuna
import sqlalchemy as sa

from storage import studies
from study.analysis import Analysis
from study.records.studies import LaunchedStudy
from study.views.figures import draw_figures
from study.views.index_figures import findings_figure
from study.views.sections import metric_of
from study.views.style import Figure, plain, with_note
from study.views.words import plural

OURS, VERDICTS = "sensitivity-", "comparison-"
MOST_BYTES = 150_000
_KEY = "dashboard:plot_data:"
_AXIS_NAMES = "dashboard:objective_names"  # not Optuna's metric names, which would rename the users' data frames
_CHUNK = 2045


def draw_cards(study: optuna.Study, analysis: Analysis, trials: int, named: bool = False) -> dict[str, str]:
    """As JSON, by id. `trials` is how many had finished. With `named`, each says which objective it is of."""
    figures = {"0-findings": findings_figure(analysis.findings)} | draw_figures(study, analysis, as_cards=True)
    note = f"{plain(metric_of(study).label, 20)}, " * named + f"after {plural(trials, 'trial')}"
    texts = {OURS + key: _encode(with_note(one, note)) for key, one in figures.items()}
    # Only hundreds of categories or epochs get here; the report still has everything.
    while sum(map(len, texts.values())) >= MOST_BYTES:
        del texts[max(texts, key=lambda key: len(texts[key]))]
    return texts


def save_cards(connection: sa.Connection, study: LaunchedStudy, cards: Mapping[str, str]) -> None:
    _replace(connection, study, OURS, cards)
    studies.set_system_attrs(connection, study, {_AXIS_NAMES: [study.metric.label]}, _AXIS_NAMES)


def save_verdict_cards(
    connection: sa.Connection, study: LaunchedStudy, figures: Mapping[str, Figure], budget: int
) -> None:
    note = f"after {plural(budget, 'trial')} each"
    _replace(connection, study, VERDICTS, {key: _encode(with_note(one, note)) for key, one in figures.items()})


def are_current(study: LaunchedStudy, system_attrs: Collection[str], finished: int) -> bool:
    """Whether the saved cards and answer cover all the trials. A rename leaves the cards behind."""
    saved = _AXIS_NAMES in system_attrs and any(key.startswith(_KEY + OURS) for key in system_attrs)
    return saved and study.record.recommendation is not None and study.record.analysed_trials == finished


def _encode(figure: Figure) -> str:
    return json.dumps(figure, separators=(",", ":"), allow_nan=False)


def _replace(connection: sa.Connection, study: LaunchedStudy, kind: str, texts: Mapping[str, str]) -> None:
    chunks = {
        f"{_KEY}{key}:{i}": text[start : start + _CHUNK]
        for key, text in texts.items()
        for i, start in enumerate(range(0, len(text), _CHUNK))
    }
    studies.set_system_attrs(connection, study, chunks, _KEY + kind)
