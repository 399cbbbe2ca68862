"""Recommendations, safe ranges, curves and findings."""

import math

import numpy as np
import pytest

from study.analysis import analyse
from tests.analysis.studies import launched_like, random_study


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
    optimum = analyse(random_study(lambda trial: (trial.suggest_float("x", 0, 1) - 0.4) ** 2, 40)).details.optimum
    reach = math.sqrt(optimum.limit)
    assert optimum.slices["x"].safe[[0, -1]] == pytest.approx([0.4 - reach, 0.4 + reach], abs=0.025)
    assert optimum.slices["x"].edge is None


def test_an_effect_curve_is_the_average_over_the_other_parameters():
    study = random_study(lambda trial: 5 + trial.suggest_float("x", 0, 1) * trial.suggest_float("y", 0, 4), 50)
    details = analyse(study).details
    curve, (surface,) = details.curves["x"], details.maps
    assert curve.values == pytest.approx(5 + 2 * curve.positions, abs=0.03)
    truth = 5 + 2 * curve.positions
    assert np.mean((curve.low <= truth) & (truth <= curve.high)) >= 0.8 and (curve.high - curve.low).max() < 0.1
    assert surface.values[12, 6] == pytest.approx(5 + surface.x_positions[6] * 4 * surface.y_positions[12], abs=0.03)


def test_a_far_cliff_does_not_hide_what_matters_near_the_best(annealing):
    slices = annealing.details.optimum.slices
    assert annealing.details.sensitivity.total["lr_span"].value < 0.05
    assert not slices["lr_span"].safe_everywhere
    assert slices["alpha"].safe_everywhere
    assert 0.2 < annealing.recommended["lr_max"] < 0.45
    assert isinstance(annealing.recommended["n_rates"], int)


def test_findings_state_the_scale_and_the_value_of_divergence(annealing):
    text = " ".join(annealing.findings)
    assert "log validation loss" in text
    assert f"{sum(trial.user_attrs['diverged'] for trial in annealing.details.sample.trials)} of them diverged" in text
    assert "guessing (2.3)" in text


def test_beta_is_shown_as_itself_and_its_edge_is_reported():
    study = launched_like("sgd-g2")
    study.set_user_attr("pruning", {"summary": "Pruning is off."})
    findings = analyse(study).findings
    (edge,) = [finding for finding in findings if "edge" in finding]
    assert "The best β is at the upper edge of its range (0.999)" in edge
    assert "[space]" in edge
    assert "one_minus" not in " ".join(findings)
    assert findings[-1] == "Pruning is off."


def test_indices_follow_the_epoch():
    def objective(trial):
        early, late = trial.suggest_float("early", 0, 1), trial.suggest_float("late", 0, 1)
        for step in range(8):
            trial.report((7 - step) * early + step * late, step)
        return 7 * late

    by_epoch = analyse(random_study(objective, 40)).details.by_epoch
    assert {0, 7} < set(by_epoch)
    for step, found in by_epoch.items():
        assert found.total["late"].value == pytest.approx(step**2 / (step**2 + (7 - step) ** 2), abs=0.02)
