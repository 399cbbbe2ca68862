"""Studies built from formulas, so that the right answers are known."""

import math

import numpy as np
import optuna
from optuna.distributions import FloatDistribution as Float
from optuna.distributions import IntDistribution as Int
from optuna.trial import create_trial

from benchmarks.sensitivity_problems import Problem

GUESS = math.log(10)
EPOCHS = 8
SPACES = {
    "sgd-sa": {
        "t0": Float(1e-4, 1e3, log=True),
        "alpha": Float(0.3, 0.99),
        "lr_max": Float(1e-2, 3, log=True),
        "lr_span": Float(1.5, 300, log=True),
        "n_rates": Int(2, 16, log=True),
    },
    "sgd-g2": {"one_minus_beta": Float(1e-3, 1, log=True), "h0": Float(1e-6, 1, log=True)},
}


def random_study(objective, n_trials, seed=0, **settings):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed), **settings)
    study.optimize(objective, n_trials=n_trials)
    return study


def _annealing(t0, alpha, lr_max, lr_span, n_rates):
    """Best at lr_max = 0.3; diverges when the rate and the temperature are both high."""
    temperatures = [t0 * alpha**epoch for epoch in range(EPOCHS)]
    rates = np.geomspace(lr_max / lr_span, lr_max, n_rates).tolist()
    curves = {"temperature": temperatures, "worsening_accepted": [math.exp(-0.05 / t) for t in temperatures]}
    attrs = {"curves": curves, "learning_rates": rates, "acceptance_by_rate": [1 / (1 + rate) for rate in rates]}
    excess = 0.9 * math.log10(lr_max / 0.3) ** 2 + 0.2 * math.log10(lr_span)
    return excess, math.log10(lr_max) + 0.1 * math.log10(t0) > 0.1, attrs


def _adaptive(one_minus_beta, h0):
    """Improves all the way to the largest β."""
    steps = [0.05 * (h0 / 0.05) ** 0.4**epoch for epoch in range(1, EPOCHS + 1)]
    return 1 + 0.3 * math.log10(one_minus_beta), False, {"curves": {"h": steps}, "beta": 1 - one_minus_beta}


def launched_like(optimizer, n_trials=120, **settings):
    """A study with the attributes that a launch records."""
    rng = np.random.default_rng(0)
    formula = {"sgd-sa": _annealing, "sgd-g2": _adaptive}[optimizer]
    problem = Problem(formula, SPACES[optimizer])
    study = optuna.create_study(**settings)
    study.set_user_attr("definition", {"optimizer": optimizer, "metric": "loss", "guess": GUESS, "epochs": EPOCHS})
    study.set_user_attr("versions", {"torch": "2.11.0"})
    for point in rng.random((n_trials, len(problem.space), 1)):
        params = {name: row.item() for name, row in problem.settings(point).items()}
        excess, diverged, attrs = formula(**params)
        final = 0.05 * math.exp(excess + 0.08 * rng.normal())
        curve = {} if diverged else {epoch: final * (EPOCHS / epoch) ** 0.5 for epoch in range(1, EPOCHS + 1)}
        study.add_trial(
            create_trial(
                params=params,
                distributions=problem.space,
                value=min([GUESS, *curve.values()]),
                intermediate_values=curve,
                user_attrs={"phase": "survey", "diverged": diverged, **attrs},
            )
        )
    return study
