"""Which trials run, and which are stopped."""

import math
from collections import Counter

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from objectives.optimizers.table import OPTIMIZERS
from objectives.spaces import NamedSets, Range, Space
from study.analysis import analyse
from study.records.frozen import freeze
from study.records.progress import params_of
from study.search import sampling
from study.search.allocation import Allocation, default_survey
from study.views.cards import draw_cards
from tests.searches import make_search

PLANE = Space({"x": Range(0, 1, log=False), "y": Range(1e-4, 1)})
EPOCHS = 10


def bowl(params, rng):
    """Best at x = 0.8, and the first epoch already shows it."""
    end = math.exp(4 * (params["x"] - 0.8) ** 2 + 0.05 * rng.normal()) / 10
    return [end * (1 + 1 / epoch - 1 / EPOCHS) for epoch in range(1, EPOCHS + 1)]


def late(params, rng):
    """The same ends, but no earlier epoch tells of them."""
    return [*(8 + rng.random(EPOCHS - 1) / 2), bowl(params, rng)[-1]]


def run(searches, curve_of, at_once=1, history=None):
    """Workers, each with its own search and `at_once` places, train an epoch in turn. Gives the history."""
    history, rng = history or [], np.random.default_rng(0)
    places, idle = [[] for _ in searches], Counter()
    while not searches[0].is_done(history):
        for search, held in zip(searches, places, strict=True):
            search.learn(history)
            count = min(at_once - len(held), search.room(history))
            for trial in search.propose(history, count) if count else []:
                history.append(trial)
                held.append((trial, curve_of(params_of(trial), rng), {}))
            idle[bool(held)] += 1
            for trial, whole, curve in list(held):
                curve[len(curve) + 1] = whole[len(curve)]
                if len(curve) == EPOCHS or search.should_stop(trial, curve):
                    trial.state, trial.curve = "COMPLETE" if len(curve) == EPOCHS else "PRUNED", curve
                    trial.value = search.record.metric.best(curve.values())
                    held[:] = [place for place in held if place[0] is not trial]
    run.idle_share = idle[False] / idle.total()
    return history


def default(n_trials, space=PLANE, **changes):
    return make_search(space, n_trials, default_survey(n_trials), 0, epochs=EPOCHS, **changes)


def of_phase(history, phase):
    return [trial for trial in history if trial.record.phase == phase]


def share_of_epochs(history):
    return sum(len(trial.curve) for trial in history) / len(history) / EPOCHS


@given(st.integers(0, 2**32 - 1), st.integers(1, 20))
def test_the_survey_is_a_sobol_net_however_it_is_claimed(seed, at_once):
    history = run([make_search(PLANE, 16, 16, seed, prune=False)], bowl, at_once)
    cells = {(int(4 * t.params["x"]), int(math.log10(t.params["y"]) + 4)) for t in history}
    assert len(history) == len(cells) == 16


@given(st.integers(1, 100_000), st.integers(1, 6))
def test_a_budget_is_mostly_survey_and_a_small_one_nearly_all(n_trials, n_parameters):
    allocation = Allocation(n_trials, default_survey(n_trials), n_parameters)
    assert allocation.search >= 0 and allocation.survey >= (0.85 if n_trials <= 30 else 0.8) * n_trials
    assert (allocation.confirm >= 3) == (n_trials >= 20)


@pytest.mark.parametrize("metric", ["loss", "accuracy"])
def test_a_default_study_finds_the_best_setting_and_confirms_it_for_under_two_fifths_of_the_epochs(metric):
    def curve_of(params, rng):
        return [value if metric == "loss" else math.exp(-value) for value in bowl(params, rng)]

    history = run([default(200, metric=metric, guess=9 if metric == "loss" else 0)], curve_of, 8)
    assert [trial.record.phase for trial in history] == ["survey"] * 164 + ["search"] * 20 + ["confirm"] * 16
    assert share_of_epochs(history) <= 0.4
    assert np.median([abs(trial.params["x"] - 0.8) for trial in of_phase(history, "search")]) < 0.1
    confirming = of_phase(history, "confirm")
    repeats = [trial for trial in confirming if trial.record.tests is None]
    assert len({tuple(trial.params.values()) for trial in repeats}) == 1 and len(repeats) >= 12
    assert repeats[0].params["x"] == pytest.approx(0.8, abs=0.06)
    assert {trial.record.tests for trial in confirming} >= {"low x"}
    assert all(trial.state == "COMPLETE" for trial in confirming)
    assert len({trial.record.seed for trial in history}) == 200


def test_nothing_is_stopped_until_curves_or_settings_can_tell_the_end():
    told, untold = (run([default(48)], curve_of) for curve_of in (bowl, late))
    first_stopped = [next(t.number for t in history if t.state == "PRUNED") for history in (told, untold)]
    assert first_stopped[0] <= 10 and first_stopped[1] >= 24
    assert untold[-1].params["x"] == pytest.approx(0.8, abs=0.1)


def test_without_a_pruner_everything_trains_in_full():
    assert share_of_epochs(run([default(48, prune=False)], bowl)) == 1


def test_a_trial_that_may_have_blown_up_is_not_left_to_inference():
    def curve_of(params, rng):
        return [8.0] * EPOCHS if params["x"] > 0.9 and params["y"] > 0.05 else bowl(params, rng)

    survey = of_phase(run([default(200)], curve_of), "survey")
    blown = [trial.state for trial in survey if trial.value == 8]
    assert len(blown) >= 4 and set(blown) == {"COMPLETE"} and share_of_epochs(survey) < 0.3


def test_the_search_stops_paying_once_only_a_plateau_is_left():
    def level(params, rng):
        end = math.exp(0.2 * rng.normal() + 3 * (params["kind"] == "bad")) / 10
        return [end * (1 + 1 / epoch - 1 / EPOCHS) for epoch in range(1, EPOCHS + 1)]

    space = Space({"kind": NamedSets({"good": [1], "bad": [2]})})
    assert {trial.state for trial in of_phase(run([default(200, space)], level), "search")} == {"PRUNED"}


def test_a_choice_that_no_finished_trial_has_had_goes_on():
    space = Space({"x": Range(0, 1, log=False), "kind": NamedSets({str(i): [1] for i in range(20)})})
    history = run([default(30, space)], bowl)
    firsts = {trial.params["kind"]: trial for trial in reversed(history)}
    assert {trial.state for trial in firsts.values()} == {"COMPLETE"} and len(firsts) > 15


def test_eight_workers_stay_busy_and_confirm_one_setting():
    history = run([default(200) for _ in range(8)], bowl)
    assert len({tuple(t.params.values()) for t in of_phase(history, "confirm") if t.record.tests is None}) == 1
    assert run.idle_share < 0.15 and share_of_epochs(history) <= 0.4


def test_nothing_is_fitted_while_the_lock_is_held(monkeypatch):
    search, propose = default(48), sampling.Search.propose

    def locked(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr("study.analysis.surrogate.process.fit_kernel", pytest.fail)
            return propose(*arguments)

    monkeypatch.setattr(sampling.Search, "propose", locked)
    assert Counter(trial.record.phase for trial in run([search], bowl)) == {"survey": 41, "search": 3, "confirm": 4}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=25)
@given(
    st.sampled_from([PLANE, Space({"n": Range(1, 3, integer=True)}), Space({"x": Range(0, 1, log=False)})]),
    st.lists(st.sampled_from([0.0, 1e-30, 0.5, 0.5001, 9.0, 1e30, -1.0]), min_size=1, max_size=4),
    st.sampled_from(["loss", "accuracy"]),
    st.booleans(),
)
def test_no_values_however_odd_keep_a_study_from_its_budget(space, values, metric, steady):
    def curve_of(params, rng):
        return (rng.choice(values, 1).repeat(EPOCHS) if steady else rng.choice(values, EPOCHS)).tolist()

    search = default(48, space, metric=metric)
    history = run([search], curve_of, 4)
    assert len(history) == 48
    study = optuna.create_study(direction="minimize" if metric == "loss" else "maximize")
    study.set_user_attr("definition", search.record.definition.attributes())
    for trial in map(freeze, history):
        fields = ("state", "value", "params", "distributions", "user_attrs", "intermediate_values")
        study.add_trial(optuna.trial.create_trial(**{field: getattr(trial, field) for field in fields}))
    draw_cards(study, found := analyse(study), 48)
    assert "nan" not in " ".join(found.findings)


def test_a_larger_budget_confirms_again():
    history = run([default(60)], bowl, history=run([default(24)], bowl))
    phases = "".join(trial.record.phase[0] for trial in history)
    assert phases == "s" * 21 + "c" * 3 + "s" * 31 + "c" * 5


def test_h_is_geometric_and_beta_is_the_complement():
    annealing, adaptive = OPTIMIZERS["sgd-sa"], OPTIMIZERS["sgd-g2"]
    params = {"t0": 1, "alpha": 0.5, "lr_max": 0.8, "lr_span": 8, "n_rates": 4}
    assert annealing.hyperparameters(annealing.space, params)["learning_rates"] == pytest.approx([0.1, 0.2, 0.4, 0.8])
    assert adaptive.hyperparameters(adaptive.space, {"one_minus_beta": 0.25, "h0": 1})["beta"] == 0.75
