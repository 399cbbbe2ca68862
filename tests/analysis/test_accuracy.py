"""A quick part of `python -m benchmarks.sensitivity`."""

import numpy as np
import pytest

from benchmarks.sensitivity import draw, score
from benchmarks.sensitivity_problems import HELD_OUT, NOISE, TUNED_ON, run_study, true_indices
from study.analysis import analyse, sensitivity


@pytest.mark.parametrize(("design", "seeds", "bound"), [("Sobol", 2, 0.025), ("TPE, pruned", 1, 0.04)])
@pytest.mark.parametrize("name", TUNED_ON)
def test_indices_are_accurate_and_their_intervals_hold(name, design, seeds, bound):
    problem = TUNED_ON[name]
    error, coverage, width = score(problem, [sensitivity(draw(problem, design, seed)) for seed in range(seeds)]).T
    assert error.max() <= bound
    assert coverage.mean() >= 0.85
    assert width.max() < 0.2


@pytest.mark.parametrize("name", ["network", "switch"])
def test_integer_and_categorical_parameters_are_as_accurate(name):
    problem = HELD_OUT[name]
    error, coverage, _ = score(problem, [sensitivity(draw(problem, "Sobol", 0))]).T
    assert error.max() <= 0.025
    assert coverage.mean() >= 0.85


def test_the_benchmarks_truth_is_ishigamis_closed_form():
    first, second, mixed = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * (1 / 18 - 1 / 50)
    expected = np.array([first + mixed, second, mixed, 0]) / (first + second + mixed)
    assert list(true_indices(TUNED_ON["ishigami"])[1].values()) == pytest.approx(expected, abs=0.002)


def test_the_interacting_pair_is_found():
    pairs = sensitivity(draw(TUNED_ON["ishigami"], "Sobol", 0)).pairs
    (pair, strongest), (_, second) = list(pairs.items())[:2]
    assert pair == ("x1", "x3")
    assert strongest.low <= 0.2437 <= strongest.high
    assert second.high < 0.02


def test_a_cliff_is_not_mistaken_for_seed_noise():
    problem = TUNED_ON["cliff"]
    signal = problem.function(**problem.settings(np.random.default_rng(0).random((5, 100_000)))).var()
    noise = sensitivity(draw(problem, "Sobol", 0)).noise
    assert noise.low <= problem.noise**2 / (problem.noise**2 + signal) <= noise.high
    assert noise.value < 0.1


@pytest.mark.parametrize(("survey", "seed"), [(120, 0), (120, 1), (120, 2), (60, 3)])
def test_nothing_matters_in_pure_noise_even_when_a_pruner_keeps_the_lucky(survey, seed):
    analysis = analyse(run_study(NOISE, seed, 120, survey, prune=True, phases=False))
    assert all(index.value == index.low == 0 for index in analysis.details.sensitivity.total.values())
    assert any("Nothing matters beyond seed noise" in finding for finding in analysis.findings)
