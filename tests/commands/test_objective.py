"""`study.objective` under stock Optuna."""

import pickle

import optuna
import pytest
import torch

import study
from study import curves as curves_of
from tests import user_code
from tests.launches import load

SMALL = {"epochs": 3, "batch_size": 256, "compile": "off"}


@pytest.mark.parametrize(("n_jobs", "stored"), [(1, False), (3, False), (1, True)])
def test_it_repeats_a_launchs_trials_with_their_attributes(command, sqlite_url, n_jobs, stored):
    flags = ("--epochs", 3, "--batch-size", 256, "--compile", "off", "--pack", 1, "--pruner", "none")
    command(
        "launch", "--name", "a", "--optimizer", "sgd-sa", "--model", "tests.user_code:Plain", "--n-trials", 6, *flags
    )
    launched = load(sqlite_url, "a-sgd-sa").trials
    mine = optuna.create_study(storage=sqlite_url if stored else None, pruner=optuna.pruners.NopPruner())
    for trial in launched:
        mine.enqueue_trial(trial.params)
    objective = pickle.loads(pickle.dumps(study.objective("sgd-sa", model=lambda: user_code.Plain(), **SMALL)))
    before = torch.get_rng_state()
    mine.optimize(objective, n_trials=6, n_jobs=n_jobs)
    for ours, theirs in zip(launched, mine.trials, strict=True):
        assert (theirs.value, theirs.intermediate_values) == (ours.value, ours.intermediate_values)
        assert study.curves(theirs) == study.curves(ours) != {}
        assert theirs.user_attrs | {"phase": "survey"} == ours.user_attrs and theirs.distributions == ours.distributions
    assert torch.equal(before, torch.get_rng_state())


def test_a_pruned_trial_stops_training(url):
    storage = url.replace("postgres://", "postgresql+psycopg://")
    mine = optuna.create_study(storage=storage, pruner=optuna.pruners.ThresholdPruner(upper=0))
    mine.optimize(study.objective("adamw", **SMALL), n_trials=2)
    assert [(trial.state.name, len(curves_of(trial)["val_loss"])) for trial in mine.trials] == [("PRUNED", 1)] * 2


def test_bad_settings_are_refused_at_once():
    with pytest.raises(ValueError, match="nowhere"):
        study.objective("sgd-sa", dataset="nowhere")
    with pytest.raises(ValueError, match="one optimizer"):
        study.objective("sgd-sa,sgd")
