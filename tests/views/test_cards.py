import json

import optuna
import plotly.graph_objects as go
import pytest
from optuna_dashboard._custom_plot_data import get_plotly_graph_objects
from sqlalchemy import event

from study.analysis import analyse, sensitivity
from study.views.cards import publish, save_figures
from study.views.style import figure
from tests.analysis.studies import launched_like, random_study


def saved(study):
    """The figures as the dashboard reads them."""
    return get_plotly_graph_objects(study._storage.get_study_system_attrs(study._study_id))


@pytest.mark.parametrize(
    ("optimizer", "titles"),
    [("sgd-sa", ["T0 × α", "lr_max × lr_span", "Annealing", "Acceptance by"]), ("sgd-g2", ["β × h0", "step size h"])],
)
def test_the_figures_are_valid_complete_and_small(optimizer, titles):
    study = launched_like(optimizer, 200)
    publish(study, analyse(study))
    texts = saved(study)
    figures = {key: go.Figure(json.loads(text)) for key, text in texts.items()}
    headings = " ".join(one.layout.title.text for one in figures.values())
    for title in [*titles, "Findings", "Which parameters", "effect", "Near the best", "as training goes on"]:
        assert title in headings
    assert sum(len(text.encode()) for text in texts.values()) < 150_000
    totals = [index.value for index in sensitivity(study).total.values()]
    assert figures["sensitivity-1-indices"].data[0].x == pytest.approx(totals, rel=1e-3)


@pytest.mark.parametrize("url", [None, "sqlite:///{}/study.db"])
def test_a_shorter_figure_replaces_a_longer_one_and_publishing_leaves_it_alone(url, tmp_path):
    study = optuna.create_study(storage=url and url.format(tmp_path))
    short = figure("short", "", [])
    save_figures(study, {"mine": figure("long", "", [{"x": list(range(3000))}]), "mine-too": short})
    save_figures(study, {"mine": short})
    publish(study, analyse(study))
    assert {key: json.loads(text) for key, text in saved(study).items() if "mine" in key} == {
        "mine": short,
        "mine-too": short,
    }


def test_a_failed_save_leaves_the_old_figures_whole(tmp_path):
    storage = optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/study.db")
    study = optuna.create_study(storage=storage)
    publish(study, analyse(study))
    before = saved(study)

    @event.listens_for(storage.engine, "before_cursor_execute")
    def fail(connection, cursor, statement, *rest):
        if statement.startswith("INSERT"):
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        publish(study, analyse(study))
    assert saved(study) == before != {}


def test_an_id_that_would_break_the_dashboard_is_refused():
    with pytest.raises(ValueError, match="may hold only"):
        save_figures(optuna.create_study(), {"a:b": figure("", "", [])})


@pytest.mark.parametrize(
    "objective",
    [
        lambda trial: 0 * trial.suggest_float("x", 0, 1) * trial.suggest_int("n", 0, 1),
        lambda trial: trial.suggest_categorical("only", [1, 2.5]),
        lambda trial: sum(trial.suggest_float(f"x{i}", 0, 1) * 0.5**i for i in range(14)),
    ],
    ids=["flat", "one category", "many parameters"],
)
def test_odd_studies_are_drawn(objective):
    study = random_study(objective, 40)
    publish(study, analyse(study))
    assert len([go.Figure(json.loads(text)) for text in saved(study).values()]) >= 4
