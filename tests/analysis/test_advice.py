"""Recommendations, safe ranges, curves and findings."""

import math

import numpy as np
import pytest
from optuna.trial import create_trial
from scipy import stats

from study.analysis import analyse
from tests.analysis.studies import SPACES, launched_like, random_study


@pytest.fixture(scope="module")
def annealing():
    return analyse(launched_like("sgd-sa"))


def test_the_recommendation_ignores_one_lucky_seed():
    rng = np.random.default_rng(0)

    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        return -0.3 if trial.number == 0 else (x - 0.3) ** 2 * 4 + 0.1 * rng.normal()

    study = random_study(objective, 100)
    assert abs(study.best_params["x"] - 0.3) > 0.2
    assert analyse(study).recommended["x"] == pytest.approx(0.3, abs=0.08)


def test_the_safe_range_is_where_the_function_is_within_the_stated_limit():
    found = analyse(random_study(lambda trial: (trial.suggest_float("x", 0, 1) - 0.4) ** 2, 40))
    reach = math.sqrt(found.limit)
    assert found.safe["x"] == pytest.approx([0.4 - reach, 0.4 + reach], abs=0.025)
    assert not any("edge" in finding for finding in found.findings)


def test_a_prediction_may_be_better_than_any_trial_and_says_that_it_is_one():
    study = random_study(lambda trial: sum(trial.suggest_float(name, 0, 1) for name in "abcde"), 60)
    found = analyse(study)
    truth, expected = sum(found.recommended.values()), found.expected
    assert expected.low - 1e-3 <= truth <= expected.high + 1e-3 < study.best_value / 2
    assert expected.runs == 0 and "prediction" in found.findings[0]


def with_confirming_runs(params, values):
    study = launched_like("sgd-g2")
    for value in values:
        attrs = {"phase": "confirm", "safeguard_share": 0.9}
        study.add_trial(create_trial(params=params, distributions=SPACES["sgd-g2"], value=value, user_attrs=attrs))
    return study


def test_confirming_runs_fix_the_setting_and_measure_it_but_never_choose():
    params, values = {"one_minus_beta": 0.5, "h0": 0.01}, [0.011, 0.013, 0.017, 0.012]
    study = with_confirming_runs(params, values)
    found, logs = analyse(study), np.log(values)
    low, high = np.exp(stats.t.interval(0.9, 3, logs.mean(), stats.sem(logs)))
    assert found.recommended == params and "Measured on 4 fresh seeds" in found.findings[0]
    assert (found.expected.value, found.expected.low, found.expected.high) == pytest.approx(
        (stats.gmean(values), low, high)
    )
    assert "safeguard set 90% of the recommended setting's steps" in found.findings[1]

    unconfirmed = launched_like("sgd-g2")
    for each in (study, unconfirmed):
        each.add_trial(study.trials[0])
    later = analyse(study)
    assert later.expected.runs == 0 and later.recommended == pytest.approx(analyse(unconfirmed).recommended)


@pytest.mark.parametrize("seed", range(4))
def test_few_trials_never_call_rates_safe_that_diverge(seed):
    rng = np.random.default_rng(seed)

    def objective(trial):
        rate, idle = trial.suggest_float("rate", 1e-3, 10, log=True), [trial.suggest_float(n, 0, 1) for n in "abcd"]
        return 2.3 if rate > 1 else 0.2 + 0.1 * math.log10(rate / 0.2) ** 2 + 0.03 * rng.normal() + 0 * sum(idle)

    found = analyse(random_study(objective, 24, seed))
    assert found.recommended["rate"] < 1 and (found.safe["rate"] is None or found.safe["rate"][1] < 1)


def test_safe_ranges_are_unknown_when_few_trials_show_nothing():
    rng = np.random.default_rng(0)
    found = analyse(random_study(lambda trial: 0 * trial.suggest_float("x", 0, 1) + rng.normal(), 12))
    assert found.safe == {"x": None} and any("safe ranges are unknown" in finding for finding in found.findings)


def test_a_value_close_to_one_keeps_its_digits():
    study = random_study(lambda trial: 0.9996 - 1e-3 * trial.suggest_float("x", 0, 1) ** 2, 30, direction="maximize")
    assert "is 0.9996" in analyse(study).findings[0]


def test_an_effect_curve_is_the_average_over_the_other_parameters():
    study = random_study(lambda trial: 5 + trial.suggest_float("x", 0, 1) * trial.suggest_float("y", 0, 4), 50)
    details = analyse(study).details
    curve, (surface,) = details.curves["x"], details.maps
    assert curve.values == pytest.approx(5 + 2 * curve.positions, abs=0.03)
    truth = 5 + 2 * curve.positions
    assert np.mean((curve.low <= truth) & (truth <= curve.high)) >= 0.8 and (curve.high - curve.low).max() < 0.1
    assert surface.values[12, 6] == pytest.approx(5 + surface.x_positions[6] * 4 * surface.y_positions[12], abs=0.03)


def test_a_far_cliff_does_not_hide_what_matters_near_the_best(annealing):
    slices = annealing.details.advice.safety.slices
    assert annealing.details.sensitivity.total["lr_span"].value < 0.05
    assert not slices["lr_span"].safe_everywhere
    assert np.ptp(slices["alpha"].safe) > 0.9
    assert 0.2 < annealing.recommended["lr_max"] < 0.45
    assert isinstance(annealing.recommended["n_rates"], int)


def test_findings_state_the_scale_and_the_value_of_divergence(annealing):
    text = " ".join(annealing.findings)
    assert "log validation loss" in text
    assert f"{sum(trial.user_attrs['diverged'] for trial in annealing.details.sample.trials)} of them diverged" in text
    assert "guessing (2.3)" in text


def test_beta_is_shown_as_itself_and_its_edge_is_reported():
    study = launched_like("sgd-g2")
    findings = analyse(study).findings
    (edge,) = [finding for finding in findings if "edge" in finding]
    assert "The best β is at the upper edge of its range (0.999)" in edge
    assert "[space]" in edge
    assert "one_minus" not in " ".join(findings)


def test_indices_follow_the_epoch():
    def objective(trial):
        early, late = trial.suggest_float("early", 0, 1), trial.suggest_float("late", 0, 1)
        for step in range(8):
            trial.report((7 - step) * early + step * late, step)
        return 7 * late

    by_epoch = analyse(random_study(objective, 40)).details.by_epoch
    assert {0, 7} < set(by_epoch)
    for step, found in by_epoch.items():
        assert found["late"] == pytest.approx(step**2 / (step**2 + (7 - step) ** 2), abs=0.02)
