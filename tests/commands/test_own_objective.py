"""Users' own Optuna objectives on our workers, and our search in their studies."""

import json
import pickle
from collections import Counter
from pathlib import Path

import optuna
import pytest
import sqlalchemy as sa
import torch

import study
from storage import tables
from study.analysis import analyse
from tests import own_objectives
from tests.launches import leftovers, load, rows, states

FILE = own_objectives.__file__


@pytest.mark.parametrize(
    ("name", "url"), [("layers", "sqlite"), ("branches", "postgres"), ("convolutions", "postgres")], indirect=["url"]
)
@pytest.mark.slow
def test_an_unchanged_objective_ends_with_its_exact_budget_after_a_kill(start, command, url, name):
    flags = (
        "--objective",
        f"{FILE}:{name}",
        "--name",
        "a",
        "--direction",
        "maximize",
        "--n-trials",
        40,
        "--workers",
        4,
    )
    launch = start(url, *flags, environment={"PAUSE": "0.1"})
    leases, workers = tables.leases.c, tables.workers.c
    held = sa.select(workers.pid, leases.number).where(leases.worker == workers.worker, leases.number > 3)
    pid, number = launch.until(lambda: rows(url, held))[0]
    before = launch.until(lambda: load(url, "a").trials[number].params)
    next(process for process in launch.family() if process.pid == pid).kill()
    output = launch.finish()
    trials = load(url, "a").trials
    assert "starting another" in output and "measured on 3 fresh seeds" in output and not leftovers(url)
    assert len(trials) == 40 and {trial.state.name for trial in trials} <= {"COMPLETE", "PRUNED"}
    assert before.items() <= trials[number].params.items()
    assert Counter(trial.user_attrs["phase"] for trial in trials)["confirm"] == 3
    assert trials[-1].params == trials[-2].params == trials[-3].params and load(url, "a").best_value > 0.4
    assert "a: 40/40 trials" in command("status", "--storage", url).out
    command("export", "--storage", url)
    assert json.loads(Path("export/a/settings.json").read_text())["recommended"]["settings"] == trials[-1].params


def test_a_checkpoint_spares_the_steps_done_and_gives_the_same_result(command, url):
    flags = ("--storage", url, "--objective", f"{FILE}:checkpointed", "--n-trials", 3, "--workers", 1)
    assert "starting another" in command("launch", *flags, "--name", "struck").out
    steps = [line.split() for line in Path("steps").read_text().splitlines() if line.startswith("1 ")]
    assert [step for _, step, _ in steps] == list("012334") and len({x for *_, x in steps}) == 1
    command("launch", *flags, "--name", "calm")
    struck, calm = (
        [(t.params, t.value, t.intermediate_values) for t in load(url, n).trials] for n in ("struck", "calm")
    )
    assert struck == calm and not leftovers(url)
    optuna.create_study().optimize(own_objectives.checkpointed, 1)


def test_the_trial_and_its_study_are_real(command, url):
    out = command("launch", "--storage", url, "--objective", f"{FILE}:unruly", "--name", "a", "--workers", 1).out
    stored = load(url, "a")
    assert [n for n, state in enumerate(states(url, "a")) if state != "COMPLETE"] == [3, 5, 6]
    assert len(stored.trials) == stored.user_attrs["seen"] == 9 and stored.trials[2].value == float("inf")
    assert "returned NaN" in out and "must return one number, not (1, 2)" in out
    enqueued = stored.trials[1]
    assert enqueued.params == {"x": 0.25} and enqueued.constraints == {"size": -0.25}
    assert {"phase": "enqueued", "own_phase": "mine", "seed": "any"}.items() <= enqueued.user_attrs.items()


def test_a_stock_study_goes_on_and_a_launch_that_disagrees_is_refused(command, sqlite_url):
    optuna.create_study(study_name="a", storage=sqlite_url).optimize(own_objectives.bowl, 3)
    flags = ("--name", "a", "--n-trials", 5, "--objective")
    command("launch", *flags, f"{FILE}:bowl")
    assert len(states(sqlite_url, "a")) == 5
    for more, cause in (
        ((f"{FILE}:bowl", "--direction", "maximize"), "direction is minimize, not maximize"),
        ((f"{FILE}:layers",), "the objective is bowl, not layers"),
        ((f"{FILE}:bowl", "--epochs", 3), "epochs is a setting of our own training"),
        ((f"{FILE}:_fit",), "must take just a trial"),
        ((f"{FILE}:bowl", "--sampler", f"{FILE}:bowl"), "called with no arguments"),
    ):
        assert cause in command("launch", *flags, *more, status=2).err


@pytest.mark.slow
def test_tune_takes_a_function_and_says_when_it_ignores_the_seed(sqlite_url, capsys):
    def squared(trial):
        return trial.suggest_float("x", -1, 1) ** 2

    (found,) = study.tune(objective=squared, storage=sqlite_url, n_trials=24).values()
    assert found.study_name == "squared" and abs(analyse(found).recommended["x"]) < 0.1
    assert "Every confirming run gave the same value" in capsys.readouterr().out


@pytest.mark.parametrize("task", [("--objective", f"{FILE}:bowl"), ("--optimizer", "sgd-g2", "--epochs", 1)])
@pytest.mark.parametrize("sampler", ["tpe", "gp", f"{FILE}:Corner"])
@pytest.mark.slow
def test_another_sampler_runs_the_search_phase(command, sqlite_url, task, sampler):
    name = "a" if "--objective" in task else "a-sgd-g2"
    outcome = command("launch", *task, "--name", "a", "--n-trials", 20, "--survey", 12, "--sampler", sampler)
    searched = [tuple(t.params.values()) for t in load(sqlite_url, name).trials if t.user_attrs["phase"] == "search"]
    assert len(searched) == 5 and "failed" not in outcome.out
    assert set(searched) == {(1, 1)} if "Corner" in sampler else len(set(searched)) > 1


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_our_sampler_and_pruner_survey_stop_early_and_confirm_in_a_stock_study(n_jobs):
    torch.manual_seed(0)
    sampler = pickle.loads(pickle.dumps(study.sampler(80)))
    mine = optuna.create_study(sampler=sampler, pruner=sampler.pruner)
    mine.enqueue_trial({"x": 0.9})
    mine.optimize(own_objectives.bowl, 80, n_jobs=n_jobs)
    found, phases = analyse(mine), Counter(trial.user_attrs["phase"] for trial in mine.trials)
    assert phases["enqueued"] == 1 and phases["search"] > 0 and found.expected.runs >= 4
    assert found.recommended["x"] == pytest.approx(0.3, abs=0.1) and found.expected.value == pytest.approx(
        0.1, abs=0.02
    )
    assert sum(len(trial.intermediate_values) for trial in mine.trials) < 0.5 * 80 * 10
    # Sobol points: each eighth of a range gets exactly its share of the first 64, but for the enqueued one.
    assert sorted(Counter(int(8 * trial.params["y"]) for trial in mine.trials[1:64]).values()) == [7] + [8] * 7
