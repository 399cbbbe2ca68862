"""Figures saved in a study, where plain optuna-dashboard finds them.

The layout of the rows is that of `optuna_dashboard.save_plotly_graph_object`, which commits each 2 kB on its own, so
that readers see half-written figures, and takes a second to import. A test reads these rows back with the dashboard.
"""

import json
import re
from collections.abc import Mapping

import optuna
from optuna.storages import RDBStorage
from sqlalchemy import column, delete, insert, table

from study.analysis import Analysis
from study.views.effect_figures import PANELS
from study.views.figures import draw_figures
from study.views.index_figures import findings_figure
from study.views.style import Figure

OURS = "sensitivity-"
MOST_BYTES = 150_000
_KEY = "dashboard:plot_data:"
_CHUNK = 2045
_ATTRIBUTES = table("study_system_attributes", column("study_id"), column("key"), column("value_json"))


def publish(study: optuna.Study, analysis: Analysis) -> None:
    """Replace a study's sensitivity figures. One writer at a time."""
    figures = {"0-findings": findings_figure(analysis.findings)}
    if analysis.details:
        figures |= draw_figures(analysis.details, PANELS)
    texts = {OURS + key: _encode(figure) for key, figure in figures.items()}
    # Only hundreds of categories or epochs get here; the report still has everything.
    while sum(map(len, texts.values())) >= MOST_BYTES:
        del texts[max(texts, key=lambda key: len(texts[key]))]
    _write(study, texts, [OURS])


def save_figures(study: optuna.Study, figures: Mapping[str, Figure]) -> None:
    """Add or replace these figures, and leave the others alone."""
    for key in figures:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", key):
            raise ValueError(f"A figure's id may hold only letters, digits, '_', '.' and '-', not {key!r}.")
    _write(study, {key: _encode(figure) for key, figure in figures.items()}, [f"{key}:" for key in figures])


def _encode(figure: Figure) -> str:
    return json.dumps(figure, separators=(",", ":"), allow_nan=False)


def _write(study: optuna.Study, texts: Mapping[str, str], replaced: list[str]) -> None:
    storage, study_id = getattr(study._storage, "_backend", study._storage), study._study_id
    chunks = {
        f"{_KEY}{key}:{i}": text[start : start + _CHUNK]
        for key, text in texts.items()
        for i, start in enumerate(range(0, len(text), _CHUNK))
    }
    if not isinstance(storage, RDBStorage):
        # Other storages can neither group writes nor delete, so the tail of a longer figure is blanked.
        rewritten = tuple(f"{_KEY}{key}:" for key in texts)
        old = [key for key in study._storage.get_study_system_attrs(study_id) if key.startswith(rewritten)]
        for key, chunk in (dict.fromkeys(old, "") | chunks).items():
            study._storage.set_study_system_attr(study_id, key, chunk)
        return
    with storage.engine.begin() as connection:
        for prefix in replaced:
            stale = _ATTRIBUTES.c.key.startswith(_KEY + prefix, autoescape=True)
            connection.execute(delete(_ATTRIBUTES).where(_ATTRIBUTES.c.study_id == study_id, stale))
        if chunks:
            rows = [{"study_id": study_id, "key": key, "value_json": json.dumps(text)} for key, text in chunks.items()]
            connection.execute(insert(_ATTRIBUTES), rows)
