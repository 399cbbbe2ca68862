"""Stock Optuna writes to our studies, during a launch and between launches."""

import json
import random
import time
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState, create_trial
from optuna_dashboard import save_note

from study import curves as curves_of
from tests.launches import USER_CODE, leftovers, load, states

G2 = ("--name", "a", "--optimizer", "sgd-g2", "--epochs", 2, "--batch-size", 256, "--compile", "off")
NAME = "a-sgd-g2"
RANGES = {
    "one_minus_beta": optuna.distributions.FloatDistribution(1e-3, 1, log=True),
    "h0": optuna.distributions.FloatDistribution(1e-6, 1, log=True),
}


@pytest.mark.slow
def test_random_stock_writes_beside_a_launch_leave_every_result_on_its_own_row(start, url, tmp_path):
    launch = start(url, *G2, "--n-trials", 240, "--workers", 2, "--model", f"{USER_CODE}:Plain", "--pack", 2)
    launch.until(lambda: "Study" in launch.output)
    study, rng, told, enqueued = load(url, NAME), random.Random(0), {}, []
    study.sampler = optuna.samplers.RandomSampler(0)

    def enqueue():
        enqueued.append(h0 := rng.uniform(0.001, 0.1))
        study.enqueue_trial({"h0": h0})

    def objective(trial):
        trial.suggest_float("h0", 1e-6, 1, log=True)
        trial.report(float("nan"), 1)
        return told.setdefault(trial.number, 1 + rng.random())

    def ask_and_tell():
        trial = study.ask(RANGES)
        study.tell(trial, objective(trial))

    def add():
        study.add_trial(create_trial(params={"one_minus_beta": 0.1, "h0": 0.01}, distributions=RANGES, value=2.25))

    def copy_and_delete():
        optuna.copy_study(
            from_study_name=NAME, from_storage=study._storage, to_storage=study._storage, to_study_name="b"
        )
        optuna.delete_study(study_name="b", storage=study._storage)

    def note():
        save_note(study, f"{rng.random()}")

    copy_and_delete()
    writes = (
        note,
        enqueue,
        enqueue,
        add,
        ask_and_tell,
        lambda: study.optimize(objective, 1),
        lambda: study.set_user_attr("x", 1),
    )
    done = 0
    while done < 80 and len(study.get_trials(deepcopy=False)) < 170:  # a write at the very end may pass any budget
        rng.choice(writes)()
        done += 1
        time.sleep(0.005)
    assert "failed" not in launch.finish()
    trials = load(url, NAME).trials
    assert done >= 10 and [trial.number for trial in trials] == list(range(240)) and not leftovers(url)
    assert {trial.state for trial in trials} <= {TrialState.COMPLETE, TrialState.PRUNED}
    for trial in trials:
        if trial.number in told:
            assert trial.value == told[trial.number] and not curves_of(trial)
        elif trial.value != 2.25:
            attrs = trial.user_attrs
            assert attrs["seed"][-1] == trial.number and attrs["hyperparameters"]["h0"] == trial.params["h0"]
            assert attrs.get("capped") or trial.value == min(filter(None, curves_of(trial)["val_loss"]))
    assert set(enqueued) <= {trial.params["h0"] for trial in trials}


def test_enqueued_trials_run_next_and_in_full_or_fail_with_the_reason(command, url):
    flags = (*G2, "--storage", url, "--workers", 1)
    command("launch", *flags, "--n-trials", 2)
    study = load(url, NAME)
    for wishes in ({"beta": 0.9, "h0": 2.0}, {"beta": 1.5}, {"lr": 0.1}, {"one_minus_beta": 0.2}, {}):
        study.enqueue_trial(wishes, user_attrs={"note": "mine"})
    out = command("launch", *flags, "--n-trials", 4).out
    assert states(url, NAME) == ["COMPLETE"] * 3 + ["FAIL", "FAIL", "COMPLETE", "WAITING"]
    _, _, outside, *_, partial, _ = load(url, NAME).trials
    assert outside.params == {"one_minus_beta": 0.1, "h0": 2.0} and outside.user_attrs["phase"] == "enqueued"
    assert partial.user_attrs["hyperparameters"]["beta"] == 0.8 and partial.user_attrs["note"] == "mine"
    assert len(partial.intermediate_values) == 2 and partial.params.keys() == RANGES.keys()
    assert "beta must be at least 0 and below 1" in out and "lr is not tuned" in out and "1 trial still in the" in out


def test_a_configuration_enqueues_its_settings_once(command, sqlite_url):
    Path("a.toml").write_text("[[enqueue.sgd-g2]]\nbeta = 0.9\nh0 = 1e-6\n[[enqueue.sgd-g2]]\nh0 = 0.5")
    for budget in (3, 4):
        command("launch", *G2, "--config", "a.toml", "--n-trials", budget)
    trials = load(sqlite_url, NAME).trials
    assert [trial.user_attrs["phase"] for trial in trials] == ["enqueued"] * 2 + ["survey"] * 2
    assert [trial.params["h0"] for trial in trials[:2]] == [1e-6, 0.5]
    Path("a.toml").write_text("[[enqueue.sgd-g2]]\nh0 = -1")
    assert "enqueue.sgd-g2: h0 must be above 0" in command("launch", "--config", "a.toml", status=2).err


@pytest.mark.parametrize("optimizer", ["sgd-sa", "sgd-g2"])
def test_an_added_trial_may_be_the_best(command, sqlite_url, optimizer):
    flags = ("--name", "a", "--optimizer", optimizer, "--epochs", 1, "--compile", "off")
    command("launch", *flags, "--n-trials", 12)
    study = load(sqlite_url, f"a-{optimizer}")
    copied = study.trials[3]
    study.add_trial(create_trial(params=copied.params, distributions=copied.distributions, value=0.002))
    study.add_trial(create_trial(value=0.001))
    study.add_trial(create_trial(params=copied.params, distributions=copied.distributions, value=float("inf")))
    outcome = command("launch", *flags, "--n-trials", 40)
    assert "trial 12:" in outcome.out and "Recommended" in outcome.out and not outcome.err
    command("export")
    exported = json.loads(Path(f"export/{optimizer}/settings.json").read_text())
    assert exported["best"]["hyperparameters"] == copied.user_attrs["hyperparameters"]
    trained = [trial for trial in load(sqlite_url, f"a-{optimizer}").trials if curves_of(trial)]
    complete = (trial for trial in trained if trial.state == TrialState.COMPLETE)
    assert exported["weights_of_trial"] == min(complete, key=lambda trial: trial.value).number
