"""Trials that were stopped, failed, broke a constraint or exploded are evidence too."""

import math

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution as Float
from optuna.trial import create_trial

from study.analysis import analyse, sensitivity
from study.analysis.reading import make_sample
from study.analysis.sample import Scale
from tests.analysis.studies import random_study


def text_of(analysis):
    return " ".join(analysis.findings)


@pytest.mark.parametrize("sign", [1, -1])
def test_trials_under_a_median_pruner_count_through_their_curves(sign):
    rng = np.random.default_rng(0)

    def objective(trial):
        end = 6 * trial.suggest_float("big", 0, 1) + trial.suggest_float("small", 0, 1) + 0.05 * rng.normal()
        for step in range(5):
            trial.report(sign * (end + 0.3 * (4 - step) + 0.05 * rng.normal()), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return sign * end

    study = random_study(objective, 80, direction="minimize" if sign > 0 else "maximize")
    found, stopped = analyse(study), sum(trial.state.name == "PRUNED" for trial in study.trials)
    big = found.details.sensitivity.total["big"]
    assert stopped > 50 and f"{stopped} that were stopped early" in text_of(found)
    assert big.value == pytest.approx(36 / 37, abs=0.04) and big.low <= 36 / 37 <= big.high
    assert found.recommended["big"] < 0.1


def test_an_effect_on_the_start_alone_is_not_taken_for_one_on_the_end():
    rng = np.random.default_rng(1)

    def objective(trial):
        trial.report(5 + trial.suggest_float("start", 0, 1), 0)
        if trial.number >= 30 and trial.number % 4:
            raise optuna.TrialPruned
        return trial.suggest_float("end", 0, 1) + 0.05 * rng.normal()

    study = random_study(lambda trial: 0 * trial.suggest_float("end", 0, 1) + objective(trial), 100)
    assert sensitivity(study).total["start"].value < 0.05


@pytest.mark.parametrize("how", ["raises", "NaN", "pruned at once"])
def test_where_trials_fail_is_neither_recommended_nor_safe_nor_worth_widening(how):
    def objective(trial):
        batch, x = trial.suggest_int("batch", 8, 512, log=True), trial.suggest_float("x", 0, 1)
        if batch <= 128:
            return 1 / batch**0.5 + 0.1 * (x - 0.5) ** 2
        if how == "NaN":
            return math.nan
        raise MemoryError if how == "raises" else optuna.TrialPruned

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, 80, catch=MemoryError)
    found = analyse(study)
    assert 48 <= found.recommended["batch"] <= 128 and found.safe["batch"][1] <= 128
    assert "Widen" not in text_of(found) and "count as the worst" in text_of(found)


def test_failures_that_no_setting_causes_change_little():
    def objective(trial):
        value = (trial.suggest_float("x", 0, 1) - 0.3) ** 2 + 0 * trial.suggest_float("idle", 0, 1)
        return math.nan if trial.number % 5 == 2 else value

    found = analyse(random_study(objective, 80))
    assert found.recommended["x"] == pytest.approx(0.3, abs=0.03) and "16 trials failed" in text_of(found)
    assert found.details.sensitivity.total["idle"].value < 0.01


def test_a_constraint_bounds_the_advice_and_the_best_trial():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        trial.set_constraint("enough", 1 - x - y)
        return x + 2 * y

    study = random_study(objective, 100)
    found = analyse(study)
    x, y = found.recommended["x"], found.recommended["y"]
    assert x + y >= 1 and x + 2 * y < 1.4 and "broke a constraint" in text_of(found)
    assert found.safe["x"] is None or found.safe["x"][0] + y >= 0.98
    assert found.details.sample.census.best == study.best_value


@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_if_every_trial_was_lost_that_comes_first_and_nothing_is_recommended(value):
    found = analyse(random_study(lambda trial: value + trial.suggest_float("x", 0, 1), 30))
    assert found.findings[0].startswith("All 30 trials")
    assert (found.recommended, found.expected, found.limit, found.safe) == (None, None, None, {"x": None})


def test_the_recommendation_can_be_drawn_when_one_range_depends_on_another():
    def objective(trial):
        first = trial.suggest_int("first", 1, 1000)
        return (first - 800) ** 2 + (trial.suggest_int("second", first, 1000) - 300) ** 2

    found = analyse(random_study(objective, 100))
    first = found.recommended["first"]
    assert 400 < first <= found.recommended["second"] < 750
    assert found.safe["second"] is None or found.safe["second"][0] >= first


def test_exploded_values_and_stray_trials_do_not_bend_the_recommendation():
    def objective(trial):
        value = (trial.suggest_float("x", 0, 1) - 0.3) ** 2 + (trial.suggest_float("y", 0, 1) - 0.6) ** 2
        return {7: 1e30, 19: 1e12, 33: 1e5}.get(trial.number, value)

    study = random_study(objective, 80)
    wide = {"x": Float(0, 1000), "y": Float(0, 1)}
    study.add_trial(create_trial(params={"x": 900, "y": 0.1}, distributions=wide, value=5))
    found = analyse(study)
    assert found.recommended == pytest.approx({"x": 0.3, "y": 0.6}, abs=0.1)
    assert "3 values are infinite or exploded" in text_of(found) and "1 trials lie outside" in text_of(found)


def test_counts_and_the_best_trial_cover_trials_that_the_surrogate_leaves_out():
    study = random_study(lambda trial: trial.suggest_float("x", 0, 1) - (trial.number == 90), 100)
    sample = make_sample(study.trials, None, Scale("value", 1), most=20)
    assert len(sample.trials) == 20 and 90 not in [trial.number for trial in sample.trials]
    assert (sample.census.complete, sample.census.best) == (100, study.best_value)
