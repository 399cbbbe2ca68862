import json
import math
import statistics
import time
from collections import Counter

import optuna
import pytest
import torch
from optuna_dashboard._custom_plot_data import get_plotly_graph_objects

from objectives.training.hardware import find_devices
from study import curves as curves_of
from study.analysis import analyse
from study.config.settings import Settings
from study.planning.plan import Plan
from study.workers import children, supervisor
from tests.launches import USER_CODE, leftovers, load, states
from tests.objectives.packs import digits, make_task

QUICK = ("--epochs", 2, "--batch-size", 256, "--workers", 2, "--compile", "off")
SA, G2 = "digits-mlp-sgd-sa", "digits-mlp-sgd-g2"


def test_the_budget_is_a_total_and_stock_tools_read_the_studies(command, url):
    out = command("launch", "--storage", url, "--n-trials", 24, "--survey", 16, *QUICK).out
    for name in (SA, G2):
        study = load(url, name)
        assert Counter(trial.user_attrs["phase"] for trial in study.trials) == {"survey": 16, "search": 5, "confirm": 3}
        confirming = study.trials[-3:]
        measured = statistics.geometric_mean(trial.value for trial in confirming)
        answer = out[out.rindex(f"{name}: 24 trials") :].splitlines()
        assert answer[1].startswith("  Recommended: ") and ("H=[" in answer[1]) == (name == SA)
        assert f"validation loss {measured:.4f} (90% interval" in answer[2] and "on 3 fresh seeds" in answer[2]
        assert f"partly luck: validation loss {study.best_value:.4f}" in "".join(answer[3:5])
        assert "\n".join(answer[1:4]) in command("status", "--storage", url).out
        assert analyse(study).recommended == confirming[0].params == confirming[-1].params
        assert get_plotly_graph_objects(study._storage.get_study_system_attrs(study._study_id))
        for trial in study.trials:
            capped = trial.user_attrs.get("capped")
            assert trial.value == (math.log(10) if capped else min(trial.intermediate_values.values()))
    assert f"beta={1 - study.best_params['one_minus_beta']:.4g}" in out and "s3cr" not in out
    assert curves_of(study.trials[0]).keys() >= {"train_loss", "train_accuracy", "val_accuracy", "h"}

    for n_trials, survey, expected in ((24, (), 24), (5, (), 24), (30, ("--survey", 20), 30)):
        command("launch", "--storage", url, "--optimizer", "sgd-g2", "--n-trials", n_trials, *survey, *QUICK)
        assert len(states(url, G2)) == expected
    survey = [trial.params["h0"] for trial in load(url, G2).trials if trial.user_attrs["phase"] == "survey"]
    assert len(set(survey)) == 19 and not leftovers(url)

    status = json.loads(command("status", "--storage", url, "--json").out)["studies"][1]
    assert status["recommended"]["trials"] == 30 and status["recommended"]["expected"]["runs"] == 3
    assert (status["finished"], status["n_trials"], status["best"]["value"]) == (30, 30, load(url, G2).best_value)


@pytest.mark.slow
def test_eight_launches_started_together_share_one_exact_budget(start, url):
    launches = [
        start(url, "--n-trials", 24, "--optimizer", "sgd-g2", *QUICK, "--workers", 1, "--pack", 1) for _ in range(8)
    ]
    for launch in launches:
        launch.finish()
    trials = load(url, G2).trials
    assert len(trials) == 24 and len({tuple(trial.params.values()) for trial in trials}) == 22  # three confirm one
    assert all(trial.state.is_finished() and trial.value is not None for trial in trials) and not leftovers(url)


def test_results_do_not_depend_on_the_workers_or_on_how_they_are_started(command, sqlite_url, monkeypatch):
    same = (
        "--n-trials",
        6,
        "--survey",
        6,
        "--optimizer",
        "sgd-sa",
        "--model",
        f"{USER_CODE}:Plain",
        *QUICK,
        "--pack",
        2,
    )
    command("launch", *same, "--name", "forked")
    for module in (children, supervisor):
        monkeypatch.setattr(module, "can_fork", lambda: False)  # as on a machine with a GPU
    command("launch", *same, "--name", "spawned", "--workers", 1)
    forked, spawned = (
        [(t.params, t.user_attrs) for t in load(sqlite_url, f"{n}-sgd-sa").trials] for n in ("forked", "spawned")
    )
    assert forked == spawned and len(forked) == 6


def test_trials_are_stopped_early_unless_that_is_turned_off(command, sqlite_url, tmp_path):
    (tmp_path / "slow.toml").write_text("[space.sgd]\nlr = [0.001, 0.1]\ndecay = 1")
    flags = ("--config", "slow.toml", "--optimizer", "sgd", "--n-trials", 50, "--survey", 30, *QUICK, "--epochs", 8)
    out = command("launch", *flags, "--workers", 1).out
    pruned = [trial for trial in load(sqlite_url, "digits-mlp-sgd").trials if trial.state.name == "PRUNED"]
    assert f"{len(pruned)} were stopped early" in out and len(states(sqlite_url, "digits-mlp-sgd")) == 50
    assert {t.user_attrs["phase"] for t in pruned} == {"survey", "search"}
    assert all(len(t.intermediate_values) == 1 for t in pruned)
    command("launch", *flags, "--workers", 1, "--name", "whole", "--pruner", "none")
    assert set(states(sqlite_url, "whole-sgd")) == {"COMPLETE"}


def test_the_progress_line_says_that_a_step_is_being_compiled(command, monkeypatch):
    def slowly(*_):
        time.sleep(2.5)
        raise RuntimeError("no compiler today")

    monkeypatch.setattr("study.cli.terminal.PLAIN_SECONDS", 0)
    monkeypatch.setattr("objectives.training.packed.compiler._build_library", slowly)
    flags = ("--optimizer", "srk", "--n-trials", 2, "--epochs", 1, "--batch-size", 333, "--compile", "on")
    assert "; compiling the training step" in command("launch", *flags).out


def test_accuracy_can_be_the_metric(command, sqlite_url):
    command("launch", "--n-trials", 3, "--metric", "accuracy", "--optimizer", "adam", *QUICK)
    study = load(sqlite_url, "digits-mlp-adam")
    assert study.best_value == max(max(curves_of(trial)["val_accuracy"]) for trial in study.trials)


def test_a_launch_that_disagrees_is_refused_and_changes_nothing(command, sqlite_url, tmp_path):
    (tmp_path / "net.py").write_text("from tests.user_code import Plain")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/net.py").write_text("from tests.user_code import Everything as Plain")
    (tmp_path / "narrow.toml").write_text("[space.sgd-g2]\nbeta = [0.5, 0.9]")
    first = ("--name", "a", "--optimizer", "sgd-g2", "--model", "net.py:Plain", *QUICK)
    command("launch", *first, "--n-trials", 1, "--precision", "float64")
    for change, cause in [
        (("--epochs", 3), "epochs is 2, not 3"),
        (("--precision", "float32"), "precision is float64, not float32"),
        (("--optimizer", "adam", "--seed", 1), "seed is 0, not 1"),
        (("--no-safeguard",), "safeguard is True, not False"),
        (("--weight-decay", 0.1), "weight_decay is unset, not 0.1"),
        (("--config", "narrow.toml", "--widen"), "beta is 0..0.999 (log), not 0.5..0.9"),
        (("--model", "other/net.py:Plain"), "code of the model"),
    ]:
        err = command("launch", *first, "--n-trials", 2, *change, status=2).err
        assert cause in err and "--name" in err
    assert optuna.get_all_study_names(sqlite_url) == ["a-sgd-g2"] and len(states(sqlite_url, "a-sgd-g2")) == 1
    assert "float64" in command("launch", *first, "--n-trials", 2).out


def test_a_range_can_be_widened_and_the_finished_trials_stay(command, sqlite_url, tmp_path):
    flags = ("--config", "study.toml", "--optimizer", "sgd-g2", *QUICK)
    (tmp_path / "study.toml").write_text("[space.sgd-g2]\nh0 = [1e-3, 1e-2]")
    command("launch", *flags, "--n-trials", 12)
    before = load(sqlite_url, G2).trials
    (tmp_path / "study.toml").write_text("[space.sgd-g2]\nh0 = [1e-8, 1e-2]")
    assert "Add --widen" in command("launch", *flags, "--n-trials", 24, status=2).err
    command("launch", *flags, "--n-trials", 24, "--widen")
    after = load(sqlite_url, G2).trials
    assert after[:12] == before and len(after) == 24
    assert sum(t.params["h0"] < 1e-3 for t in after if t.user_attrs["phase"] == "survey") >= 4


def test_a_torchvision_classifier_trains_on_grey_images(command, sqlite_url):
    command("launch", "--model", "shufflenet_v2_x0_5", "--optimizer", "sgd", "--n-trials", 1, *QUICK, "--epochs", 1)
    study = load(sqlite_url, "digits-shufflenet_v2_x0_5-sgd")
    assert study.user_attrs["inputs"]["shape"] == [3, 8, 8] and study.best_trial.intermediate_values


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--n-trials", 0), "--n-trials should be greater"),
        (("--n-trails", 5), "did you mean --n-trials"),
        (("--storge=postgres://me:hunter2@host/db",), "did you mean --storage"),
        (("--optimizer", "sgd_sa"), "did you mean sgd-sa"),
        (("--survey", 300), "more than --n-trials"),
        (("--storage", "study.db"), "must be a URL"),
        (("--storage", "sqlite:///no/such/folder.db"), "does not exist"),
        (("--storage", f"sqlite:///{USER_CODE}"), "not a database"),
        (("--dataset", "mnist", "--data-dir", "nowhere"), "nowhere is not a folder"),
        (("--dataset", "mnist", "--data-dir", "."), "train-images-idx3-ubyte.gz"),
        (("--dataset", "fashion"), "fashion-mnist"),
        (("--device", "cuda:99"), "not available"),
        (("--device", "gpu"), "cuda:N"),
        (("--batch-size", 2000), "1077 training examples"),
        (("--config", "missing.toml"), "cannot read"),
    ],
)
def test_bad_input_gets_one_line_and_creates_nothing(command, tmp_path, flags, cause):
    err = command("launch", *flags, status=2).err
    assert cause in err and err.count("\n") == 1 and "hunter" not in err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["status", "report", "export", "dashboard", "compare"])
def test_other_commands_do_not_create_a_mistyped_file(command, tmp_path, name, monkeypatch):
    monkeypatch.setattr("study.dashboard.FILE_WAIT_SECONDS", 0.2)
    assert "holds no studies" in command(name, "--storage", "sqlite:///stduy.db", status=2).err
    assert not list(tmp_path.iterdir())


def test_a_foreign_study_is_left_alone_and_can_be_reported_on(command, sqlite_url, tmp_path):
    optuna.create_study(storage=sqlite_url, study_name=SA).optimize(lambda t: t.suggest_float("<b>", 0, 1), 20)
    command("report")
    assert "&lt;b&gt;" in (tmp_path / "report.html").read_text()
    foreign = load(sqlite_url, SA)
    foreign.set_user_attr("uid", 7)
    foreign.set_user_attr("definition", "of my own")
    command("report")
    assert "20 trials (20 complete)" in command("status").out
    assert "another program" in command("launch", *QUICK, status=2).err and len(states(sqlite_url, SA)) == 20


def test_workers_spread_over_the_visible_gpus(monkeypatch):
    monkeypatch.setattr("objectives.training.hardware.check_usable", lambda _: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)

    def devices(**settings):
        plan = Plan(Settings(**settings), make_task(), digits(), find_devices(settings.get("device", "auto")))
        return [placement.device[-1] for placement in plan.job(None, [], 100).placements]

    assert devices() == list("012") and devices(workers=5) == list("01201") and devices(device="cuda:1") == ["1"]
