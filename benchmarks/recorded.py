"""Recorded runs as Optuna studies: our own long surveys, and other people's sweeps."""

import gzip
import json
import math

import numpy as np
import optuna
from optuna.trial import TrialState, create_trial

from objectives.optimizers.table import OPTIMIZERS
from study.analysis import sensitivity
from study.records.studies import Definition, StudyRecord
from study.search.allocation import default_survey
from study.search.sampling import Search, distribution_of

GUESS = math.log(10)


def read_curves(path):
    """The study's record, its settings, and their validation losses by seed and epoch."""
    file, optimizer = np.load(path), next(name for name in OPTIMIZERS if path.stem.endswith(name))
    space, losses = OPTIMIZERS[optimizer].space, file["val_loss"].astype(float)
    assert list(file["names"]) == list(space.tuned)
    definition = Definition(optimizer=optimizer, metric="loss", guess=GUESS, epochs=losses.shape[2])
    return (
        StudyRecord(definition=definition, space=space),
        [space.at(point) for point in file["points"].tolist()],
        losses,
    )


def as_study(record, trials):
    """From (params, value, curve, whether it was stopped)."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study, space = optuna.create_study(), {name: distribution_of(axis) for name, axis in record.space.tuned.items()}
    study.set_user_attr("definition", record.definition.attributes())
    for params, value, curve, stopped in trials:
        state = TrialState.PRUNED if stopped else TrialState.COMPLETE
        where = {"params": params, "distributions": space, "user_attrs": {"phase": "survey"}}
        study.add_trial(create_trial(state=state, value=value, intermediate_values=curve, **where))
    return study


def totals_of(study):
    return {name: index.value for name, index in sensitivity(study).total.items()}


def true_totals(path):
    """Of all the settings, each at its geometric mean over the seeds."""
    record, settings, losses = read_curves(path)
    means = np.exp(np.log(losses.min(axis=2)).mean(axis=1))
    return totals_of(
        as_study(record, [(params, mean, {}, False) for params, mean in zip(settings, means, strict=True)])
    )


def small_study(record, settings, losses, n_trials):
    """The survey of a launch with this budget, on recorded settings and curves, stopped as the launch would stop it."""
    search, history, trials = Search(record, n_trials, default_survey(n_trials)), [], []
    for number, (params, whole) in enumerate(zip(settings[: search.allocation.survey], losses.tolist(), strict=False)):
        trial, curve = search._trial(number, params, "survey"), {}
        search.learn([*history, trial])
        for epoch, loss in enumerate(whole, 1):
            curve[epoch] = loss
            if search.should_stop(trial, curve):
                break
        trial.state, trial.curve = "COMPLETE" if len(curve) == len(whole) else "PRUNED", curve
        trial.value = min(curve.values())
        history.append(trial)
        trials.append((params, trial.value, curve, trial.state == "PRUNED"))
    return as_study(record, trials)


def sweep_study(path, rows=slice(None), pruner=None):
    """A run's value is its best accuracy."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sweep = json.loads(gzip.decompress(path.read_bytes()))
    space = {name: optuna.distributions.json_to_distribution(text) for name, text in sweep["distributions"].items()}
    study = optuna.create_study(direction="maximize", pruner=pruner)
    for run in sweep["trials"][rows]:
        if pruner is None:
            study.add_trial(create_trial(params=run["params"], distributions=space, value=max(run["accuracy"])))
            continue
        study.enqueue_trial(run["params"])
        trial = study.ask(space)
        for step, accuracy in enumerate(run["accuracy"]):
            trial.report(accuracy, step)
            if trial.should_prune():
                study.tell(trial, state=TrialState.PRUNED)
                break
        else:
            study.tell(trial, max(run["accuracy"]))
    return study
