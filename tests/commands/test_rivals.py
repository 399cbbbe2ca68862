"""Outside optimizers, averaging and retraining, through the commands."""

import json
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from objectives.optimizers.table import BASELINES
from objectives.spaces import Range
from study.cli.next_commands import compare_line
from study.config.errors import InputError
from study.config.settings import Settings
from tests import user_code
from tests.launches import ROOT, USER_CODE, leftovers, load, states

TINY = ("--epochs", 2, "--batch-size", 256, "--compile", "off")
FEW = ("--seeds", 2, "--top", 1, "--selection-seeds", 1)
LOSSES = """
import sys, safetensors.torch, torch
from objectives.data import load_data
from objectives.models.mlp import mlp
data, model = load_data("digits", test=True), mlp((1, 8, 8), 10)
x, y = getattr(data, sys.argv[1])
for path in sys.argv[2:]:
    model.load_state_dict(safetensors.torch.load_file(path))
    print(torch.nn.functional.cross_entropy(model((x - data.mean) / data.std), y).item())
"""


def losses_in_a_fresh_process(split, paths):
    command = [sys.executable, "-c", LOSSES, split, *(Path(path).absolute() for path in paths)]
    return list(map(float, subprocess.check_output(command, cwd=ROOT).split()))


def test_the_rivals_example_gives_a_verdict_and_exports_that_run(command, sqlite_url):
    config = ("--config", ROOT / "examples/rivals.toml")
    out = command("compare", *config, *TINY, *FEW, "--n-trials", 3, "--average", "--reference", "prodigy").out
    assert (
        "sgd-sa against prodigy" in out and "muon, untuned" in out and "running average" in out and "failed" not in out
    )
    assert "never run from a database" in command("compare", status=2).err
    command("report")
    command("export")
    names = ("sgd-sa", "sgd-g2", "adamw", "schedule-free", "prodigy", "muon")
    found = losses_in_a_fresh_process("valid", [f"export/{name}/weights.safetensors" for name in names])
    assert found == pytest.approx([load(sqlite_url, f"rivals-{name}").best_value for name in names], rel=1e-5)
    for name in names[3:]:
        code = runpy.run_path(f"export/{name}/optimizer.py")
        optimizer, _ = code["build"](user_code.Plain(), **code["CHOSEN"])
        key = "d_coef" if name == "prodigy" else "lr"
        assert optimizer.param_groups[0][key] == code["CHOSEN"][key]


def test_a_torch_class_is_tuned_and_compared_by_its_name(command, sqlite_url):
    command("launch", "--optimizer", "torch.optim:RMSprop,sgd-g2", "--n-trials", 2, *TINY)
    assert list(load(sqlite_url, "digits-mlp-rmsprop").best_params) == ["lr"]
    out = command("compare", "--optimizer", "sgd-g2", "--optimizer", "torch.optim:RMSprop", *FEW).out
    assert "sgd-g2 against rmsprop" in out and "adam" not in out
    assert "rmsprop, chosen by compare" in command("retrain", "--seeds", 1).out


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("torch.optim:Muon", "first argument is named model"),
        ("torch.nn:Identity", "not a torch.optim"),
        ("no:Such", "import"),
    ],
)
def test_an_optimizer_that_cannot_run_is_refused_before_any_study_exists(command, given, words):
    assert words in command("launch", "--optimizer", given, status=2).err and not Path("study.db").exists()


def space(name, **table):
    return Settings.checked({"optimizer": ["torch.optim:NAdam"], "space": {name: table}}).space_of(name)


def test_a_schedule_replaces_the_step_decay():
    found = space("adam", schedule="cosine", warmup=[0, 0.1], beta2=[0.9, 0.999], eps=1e-6)
    assert list(found.tuned) == ["lr", "one_minus_beta1", "one_minus_beta2", "warmup"]
    assert found.fixed == {"eps": 1e-6, "schedule": "cosine"} and "decay" in space("adamw", schedule="step").tuned
    found = space("nadam", lr=[1e-4, 1], momentum_decay=[0, 1], betas=[0.9, 0.99], foreach=False)
    assert found.tuned == {"lr": Range(1e-4, 1), "momentum_decay": Range(0, 1, log=False)}
    assert found.fixed == {"betas": [0.9, 0.99], "foreach": False}
    for name, table, words in (
        ("sgd-sa", {"schedule": "cosine"}, "not among"),
        ("sgd", {"schedule": "cosin"}, "must be one of"),
        ("sgd", {"schedule": "cosine", "decay": 0.1}, "belongs to"),
        ("sgd", {"warmup": 500}, "a share of all the steps"),
    ):
        with pytest.raises(InputError, match=words):
            space(name, **table)


def test_a_baseline_with_its_own_table_still_inherits_the_weight_decay(command, sqlite_url):
    Path("a.toml").write_text("[space.adam]\nlr = [0.001, 0.01]")
    command("launch", "--optimizer", "sgd-sa", "--n-trials", 1, "--weight-decay", 0.002, *TINY)
    command("compare", "--config", "a.toml", "--optimizer", "sgd-sa,adam", *FEW)
    assert load(sqlite_url, "digits-mlp-adam").best_trial.user_attrs["hyperparameters"]["weight_decay"] == 0.002


def test_retraining_saves_each_seeds_weights_with_their_test_figures_and_trains_nothing_twice(command, url):
    command("launch", "--storage", url, "--optimizer", "sgd-g2", "--n-trials", 12, *TINY)
    flags = ("--storage", url, "--epochs", 5, "--out", "final")
    command("retrain", *flags, "--seeds", 2)
    out, study = command("retrain", *flags, "--seeds", 3).out, load(url, "digits-mlp-sgd-g2-retrain-5")
    about = json.loads(Path("final/sgd-g2/results.json").read_text())
    recommended = load(url, "digits-mlp-sgd-g2").user_attrs["recommendation"]["hyperparameters"]
    assert [len(trial.intermediate_values) for trial in study.trials] == [5] * 3 and about[
        "hyperparameters"
    ] == recommended
    losses = losses_in_a_fresh_process("test", [f"final/sgd-g2/{run['weights']}" for run in about["runs"]])
    assert losses == pytest.approx([run["test_loss"] for run in about["runs"]], rel=1e-5) and len(set(losses)) == 3
    reach = stats.t.ppf(0.975, 2) * stats.sem(losses)
    assert about["test"]["loss"] == pytest.approx({"mean": np.mean(losses), "half_width": reach}, rel=1e-3)
    assert f"{np.mean(losses):.3f}" in out or f"{np.mean(losses):.4f}" in out
    for name in ("status", "report", "export"):
        command(name, "--storage", url)
    command("launch", "--storage", url, "--optimizer", "sgd-g2", "--n-trials", 13, *TINY)
    assert "not from" in command("retrain", "--storage", url, "--out", "export", status=2).err


def test_retraining_goes_on_after_its_worker_is_killed(command, start, sqlite_url):
    task = ("--model", f"{USER_CODE}:Slow", "--compile", "off", "--workers", 1)
    command("launch", "--optimizer", "sgd-g2", "--n-trials", 1, "--epochs", 1, "--batch-size", 256, *task)
    flags = (*task, "--epochs", 12, "--seeds", 1, "--checkpoint-seconds", 0)
    running = start(sqlite_url, *flags, module="study.retrain", environment={"PAUSE": "0.02"})
    running.checkpointed()[0].kill()
    assert "starting another" in running.finish() and not leftovers(sqlite_url)
    assert states(sqlite_url, "digits-user_code.Slow-sgd-g2-retrain-12") == ["COMPLETE"]
    assert Path("retrained/sgd-g2/seed-0.safetensors").exists()


def test_the_compare_line_that_a_launch_prints_runs_with_the_users_own_code(command, sqlite_url):
    code = "class Mine(torch.optim.RMSprop): ...\ndef draws(): return optuna.samplers.RandomSampler(0)"
    Path("own.py").write_text(f"import optuna, torch\n{code}")
    flags = ("--optimizer", "own.py:Mine,sgd-g2", "--sampler", "own.py:draws", "--n-trials", 2, *TINY)
    printed = shlex.split(command("launch", *flags).out.splitlines()[-1].partition("study.compare")[2])
    out = command("compare", *printed, *FEW, "--no-untuned", "--compile", "off", "--json").out
    assert {row["optimizer"] for row in json.loads(out)["optimizers"]} == {"mine", "sgd-g2", *BASELINES}
    alone = ("--optimizer", "own.py:Mine", "--sampler", "own.py:draws", "--no-untuned")
    assert "adamw" in command("compare", *alone, *FEW).out
    assert "luck" not in command("status", "--name", "digits-mlp-mine-reruns").out


@pytest.mark.parametrize(
    ("given", "flag"),
    [
        ({"model": user_code.Plain}, "--model=FILE.py:NAME"),
        ({"optimizers": {"lion": {"class": "own.py:Mine"}}}, "--config=FILE_WITH_YOUR_OPTIMIZERS.toml"),
    ],
)
def test_the_compare_line_asks_for_what_it_cannot_name(given, flag):
    assert flag in compare_line(Settings.checked(given))
