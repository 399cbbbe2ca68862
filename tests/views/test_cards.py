import json

import optuna
import plotly.graph_objects as go
import pytest
from optuna_dashboard._custom_plot_data import get_plotly_graph_objects

from study.analysis import analyse, sensitivity
from study.views.cards import draw_cards
from study.views.style import plain
from study.views.words import without_paths
from tests.analysis.studies import launched_like, random_study
from tests.launches import load


def cards_of(study):
    return draw_cards(study, analyse(study), len(study.trials))


def saved(study):
    """The figures as the dashboard reads them."""
    return get_plotly_graph_objects(study._storage.get_study_system_attrs(study._study_id))


@pytest.mark.parametrize(
    ("optimizer", "titles"),
    [("sgd-sa", ["T0 × α", "lr_max × lr_span", "Annealing", "Acceptance by"]), ("sgd-g2", ["β × h0", "step size h"])],
)
def test_the_figures_are_valid_complete_and_small(optimizer, titles):
    study = launched_like(optimizer, 200)
    texts = cards_of(study)
    figures = {key: go.Figure(json.loads(text)) for key, text in texts.items()}
    headings = " ".join(one.layout.title.text for one in figures.values())
    for title in [*titles, "Findings", "Which parameters", "effect", "Near the best", "as training goes on"]:
        assert title in headings
    assert sum(len(text.encode()) for text in texts.values()) < 150_000
    totals = [index.value for index in sensitivity(study).total.values()]
    assert figures["sensitivity-1-indices"].data[0].x == pytest.approx(totals, rel=1e-3)


def test_saved_cards_say_what_they_cover_and_come_back_after_a_rename(command, url):
    flags = ("--storage", url, "--optimizer", "sgd", "--epochs", 1, "--compile", "off", "--n-trials", 12)
    command("launch", *flags, "--name", "a")
    before = saved(study := load(url, "a-sgd"))
    assert before == cards_of(study) and all("after 12 trials" in card for card in before.values())
    optuna.create_study(study_name="b-sgd", storage=study._storage).add_trials(study.trials)  # as the dashboard renames
    for key, value in study.user_attrs.items():
        load(url, "b-sgd").set_user_attr(key, value)
    optuna.delete_study(study_name="a-sgd", storage=study._storage)
    command("launch", *flags, "--name", "b")
    assert saved(load(url, "b-sgd")) == before


def test_long_names_that_differ_at_their_ends_stay_distinct():
    assert len({plain(f"encoder.attention.dropout_of_layer_{n}", 14) for n in range(12)}) == 12


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ('File "/home/me/My Work/train.py", line 3', 'File "train.py", line 3'),
        ("~/data/photos", "photos"),
        ("/data/a.npz is not /data/b.npz", "a.npz is not b.npz"),
        ("timm/resnet18 at 1/2 / 3, https://example.org/a/b", None),
    ],
)
def test_only_local_paths_are_cut(text, shared):
    assert without_paths(text) == (shared or text)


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
    assert len([go.Figure(json.loads(text)) for text in cards_of(study).values()]) >= 4
