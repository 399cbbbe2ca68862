"""Studies that were not launched by us."""

import math
import subprocess
import sys

import numpy as np
import optuna
import pytest

from study.analysis import TooFewTrialsError, analyse, sensitivity
from study.config.errors import InputError
from tests.analysis.studies import random_study


def plane(trial):
    """Variances 4 : 1, so the indices are 0.8 and 0.2."""
    return 2 * trial.suggest_float("x", 0, 1) + math.log10(trial.suggest_float("y", 0.1, 1, log=True))


def totals(study):
    return {name: index.value for name, index in sensitivity(study).total.items()}


@pytest.mark.parametrize("factor", [1, -1, 1e200, 1e-30])
@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_indices_ignore_sign_size_and_direction_and_the_recommendation_does_not(factor, direction):
    study = random_study(lambda trial: factor * (plane(trial) - 5), 40, direction=direction)
    assert totals(study) == pytest.approx({"x": 0.8, "y": 0.2}, abs=0.01)
    high = (factor > 0) == (direction == "maximize")
    assert analyse(study).recommended == pytest.approx({"x": 1, "y": 1} if high else {"x": 0, "y": 0.1}, abs=0.05)


def test_unfinished_trials_change_nothing():
    study = random_study(plane, 40)
    before = sensitivity(study)
    study.ask()
    study.enqueue_trial({"x": 0.1})
    assert sensitivity(study) == before


def test_infinite_values_are_kept_as_the_worst():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        return math.inf if x > 0.6 else y

    analysis = analyse(random_study(objective, 100))
    # The function is 1 for x > 0.6 and y elsewhere, whose variances are 0.06 from x alone and 0.11 in all.
    assert analysis.details.sensitivity.first["x"].value == pytest.approx(0.06 / 0.11, abs=0.06)
    assert analysis.recommended["x"] < 0.6
    assert any("infinite or exploded" in finding for finding in analysis.findings)


def test_a_switch_gets_the_credit_for_its_conditional_parameters():
    def objective(trial):
        trial.suggest_int("fixed", 3, 3)
        if trial.suggest_categorical("on", [True, None]):
            return 1 + 0 * trial.suggest_float("idle", 0, 1)
        return 0.1 * trial.suggest_float("x", 0, 1, step=0.25)

    analysis = analyse(random_study(objective, 60))
    total = analysis.details.sensitivity.total
    assert total["on"].value > 0.97
    assert total["idle"].value < 0.01
    assert total["fixed"].high == 0
    assert analysis.recommended == {"on": None, "x": 0, "fixed": 3}


def test_a_widened_range_is_analysed_over_the_union():
    study = random_study(lambda trial: trial.suggest_float("x", 0, 1) + trial.suggest_float("y", 0, 1), 30)
    study.optimize(lambda trial: trial.suggest_float("x", -1, 1) + trial.suggest_float("y", 0, 1), 30)
    assert totals(study) == pytest.approx({"x": 0.8, "y": 0.2}, abs=0.01)


def test_skewed_noise_is_still_noise():
    rng = np.random.default_rng(0)
    assert not sensitivity(random_study(lambda trial: 0 * plane(trial) + rng.lognormal(0, 2), 100)).detected


def test_equal_values_are_said_to_be_equal():
    analysis = analyse(random_study(lambda trial: 0 * plane(trial), 20))
    assert any("Every trial gave the same" in finding for finding in analysis.findings)


def test_a_search_without_a_survey_is_called_clustered():
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=5))
    study.optimize(plane, 60)
    assert any("too clustered" in finding for finding in analyse(study).findings)
    assert not any("too clustered" in finding for finding in analyse(random_study(plane, 60)).findings)


def test_too_few_trials_are_an_error_for_indices_and_a_finding_for_the_analysis():
    study = random_study(plane, 5)
    with pytest.raises(TooFewTrialsError, match="at least 10"):
        sensitivity(study)
    assert analyse(study).recommended is None
    assert "Too few trials" in analyse(study).findings[0]


def test_several_objectives_are_refused():
    with pytest.raises(InputError, match="2 objectives"):
        sensitivity(optuna.create_study(directions=["minimize"] * 2))


def test_the_analysis_and_the_cards_import_nothing_slow():
    slow = "{'torch', 'plotly', 'sklearn', 'optuna_dashboard'}"
    code = f"import sys, study.views.cards; assert not {slow} & set(sys.modules), {slow} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
