"""Which trials run, and which are stopped."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from objectives.optimizers.table import OPTIMIZERS
from objectives.spaces import Range, Space
from storage.trials import Trial
from study.records.trials import TrialRecord
from study.search.pruning import Pruner
from study.search.sampling import default_survey
from tests.searches import make_record, make_search

PLANE = Space({"x": Range(0, 1, log=False), "y": Range(1e-4, 1)})


def run(search, value, at_once=8):
    history, most = [], 0
    while not search.is_done(history):
        history += search.propose(history, count) if (count := min(at_once, search.room(history))) else []
        running = [trial for trial in history if trial.state == "RUNNING"]
        most = max(most, sum(trial.record.phase == "search" for trial in running))
        running[0].state, running[0].value = "COMPLETE", value(running[0].params)
    return history, most


@given(st.integers(0, 2**32 - 1), st.integers(1, 20))
def test_the_survey_is_a_sobol_net_however_it_is_claimed(seed, at_once):
    history, _ = run(make_search(PLANE, 16, 16, seed), lambda _: 0, at_once)
    cells = {(int(4 * t.params["x"]), int(math.log10(t.params["y"]) + 4)) for t in history}
    assert len(history) == len(cells) == 16


@pytest.mark.parametrize("sign", [1, -1])
def test_tpe_closes_in_with_a_quarter_of_the_search_in_flight(sign):
    history, most = run(
        make_search(PLANE, 100, 40, 0, metric="loss" if sign > 0 else "accuracy"), lambda p: sign * abs(p["x"] - 0.8)
    )
    assert [trial.record.phase for trial in history] == ["survey"] * 40 + ["search"] * 60 and most == 15
    assert np.median([abs(trial.value) for trial in history[40:]]) < 0.6 * np.median(
        [abs(t.value) for t in history[:40]]
    )
    assert len({tuple(trial.params.values()) for trial in history}) == 100


def test_the_default_survey_is_about_half_and_fewer_for_a_small_space():
    assert [default_survey(*case) for case in ((200, 5), (200, 2), (1, 5), (2000, 2))] == [112, 64, 1, 200]


def test_h_is_geometric_and_beta_is_the_complement():
    annealing, adaptive = OPTIMIZERS["sgd-sa"], OPTIMIZERS["sgd-g2"]
    params = {"t0": 1, "alpha": 0.5, "lr_max": 0.8, "lr_span": 8, "n_rates": 4}
    assert annealing.hyperparameters(annealing.space, params)["learning_rates"] == pytest.approx([0.1, 0.2, 0.4, 0.8])
    assert adaptive.hyperparameters(adaptive.space, {"one_minus_beta": 0.25, "h0": 1})["beta"] == 0.75


def pruner_after(curves, metric="loss", phase="survey"):
    better, guess = (min, 9) if metric == "loss" else (max, 0)
    pruner = Pruner(make_record(epochs=len(curves[0]), guess=guess, metric=metric))
    pruner.learn(
        [Trial(0, 0, "COMPLETE", TrialRecord(phase=phase), {}, better(c), dict(enumerate(c, 1))) for c in curves]
    )
    return pruner


ORDERLY = [[level * factor for factor in (2, 1.2, 1.01, 1)] for level in np.linspace(0.1, 0.45, 30)]


def test_orderly_curves_stop_a_laggard_and_spare_a_contender():
    pruner = pruner_after(ORDERLY)
    assert pruner.should_stop(1, 0.6) and not pruner.should_stop(1, 0.28) and "from epoch 1 of 4" in pruner.summary(3)
    pruner = pruner_after([[1 - value for value in curve] for curve in ORDERLY], "accuracy")
    assert pruner.should_stop(1, 0.4) and not pruner.should_stop(1, 0.72)


def test_a_trial_is_spared_up_to_three_errors_of_the_forecast_from_the_tenth_best():
    finals = np.linspace(-2, -1, 400)
    early = finals + 0.5 + np.random.default_rng(0).normal(0, 0.02, 400)
    pruner, tenth = pruner_after(np.exp([early, finals]).T.tolist()), finals[9]
    assert [pruner.should_stop(1, math.exp(tenth + 0.5 + errors * 0.02)) for errors in (2.5, 3.5)] == [False, True]


def test_epochs_that_rank_backwards_prune_nothing():
    pruner = pruner_after([[3 - curve[0], *curve[1:]] for curve in ORDERLY])
    assert not pruner.should_stop(1, 8) and pruner.should_stop(2, 8)


def test_nothing_is_pruned_without_enough_survey_curves():
    for pruner in (pruner_after(ORDERLY[:9]), pruner_after(ORDERLY, phase="search")):
        assert not pruner.should_stop(2, 8) and "Nothing is pruned" in pruner.summary(0)
