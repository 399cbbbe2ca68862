"""A database that the first release wrote opens whole, and its waiting trials go on."""

import gzip
import json
import runpy
from pathlib import Path

import optuna
import pytest
import safetensors.torch
import sqlalchemy as sa
from torch.nn.functional import cross_entropy

from objectives.models import MODELS
from storage import tables
from study import curves as curves_of
from tests.launches import leftovers, load, rows, states
from tests.objectives.packs import digits

HERE = Path(__file__).parent
TASK = ("--epochs", 4, "--batch-size", 128, "--workers", 1, "--compile", "off")
UNDISTURBED = json.loads((HERE / "format-1.json").read_text())


@pytest.fixture(autouse=True)
def stored(tmp_path):
    (path := tmp_path / "study.db").write_bytes(gzip.decompress((HERE / "format-1.sqlite.gz").read_bytes()))
    return path


def test_its_studies_verdict_and_weights_are_read_without_a_write(command, sqlite_url, stored, tmp_path):
    before = stored.read_bytes()
    assert "done-sgd-sa: 20/20 trials" in command("status").out
    command("report")
    assert "done: verdict" in (tmp_path / "report.html").read_text()
    command("export", "--name", "done")
    best = load(sqlite_url, "done-sgd-sa").best_trial
    assert runpy.run_path(tmp_path / "export/sgd-sa/optimizer.py")["BEST"] == best.user_attrs["hyperparameters"]
    model, data = MODELS["mlp"]((1, 8, 8), 10, 8), digits()
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "export/sgd-sa/weights.safetensors"))
    assert cross_entropy(model((data.valid.x - data.mean) / data.std), data.valid.y).item() == pytest.approx(
        best.value, rel=1e-5
    )
    assert stored.read_bytes() == before


def test_its_comparison_trains_nothing_again_and_its_search_takes_more_trials(command, sqlite_url):
    def trials_of(name):
        """As format 1 held them."""
        trials = load(sqlite_url, f"done-{name}").trials
        for trial in trials:
            trial.user_attrs, trial.system_attrs = trial.user_attrs | {"curves": curves_of(trial)}, {}
        return trials

    before = {name: trials_of(name) for name in ("sgd-sa", "sgd-reruns", "sgd-sa-reruns")}
    few = ("--optimizer", "sgd-sa,sgd", "--seeds", 2, "--top", 1, "--selection-seeds", 1)
    assert "sgd-sa against sgd" in command("compare", "--name", "done", *few).out
    command("launch", "--name", "done", "--width", 8, *TASK, "--n-trials", 24)
    after = {name: trials_of(name) for name in before}
    assert after["sgd-sa"][:20] == before["sgd-sa"] and len(after["sgd-sa"]) == 24
    assert all(after[name] == before[name] for name in ("sgd-reruns", "sgd-sa-reruns"))


@pytest.mark.parametrize("pack", [1, 2])
def test_its_waiting_checkpoints_resume_in_either_trainer(command, sqlite_url, pack, monkeypatch):
    assert all(states(sqlite_url, f"own-{name}") == ["WAITING"] * 2 for name in UNDISTURBED)
    assert len(rows(sqlite_url, sa.select(tables.blobs).where(tables.blobs.c.kind == "checkpoint"))) == 8
    own = ("--name", "own", "--model", f"{HERE}/own.py:build", "--n-trials", 2, "--optimizer", ",".join(UNDISTURBED))
    assert "starts again" not in command("launch", *own, *TASK, "--pack", pack).out
    for name, trials in UNDISTURBED.items():
        for trial, curves in zip(load(sqlite_url, f"own-{name}").trials, trials, strict=True):
            assert curves_of(trial) == {key: pytest.approx(c) for key, c in curves.items()}
    assert not leftovers(sqlite_url)


def test_a_launch_moves_the_curves_out_of_the_user_attributes_of_our_studies_alone(command, sqlite_url):
    theirs = optuna.create_study(storage=sqlite_url, study_name="theirs")
    theirs.add_trial(optuna.trial.create_trial(value=1, user_attrs=(kept := {"curves": [1], "hyperparameters": {}})))
    before = [trial.user_attrs["curves"] for trial in load(sqlite_url, "done-sgd-sa").trials]
    assert before == list(map(curves_of, load(sqlite_url, "done-sgd-sa").trials))
    command("launch", "--name", "new", "--n-trials", 1, *TASK)
    after = load(sqlite_url, "done-sgd-sa").trials
    assert before == list(map(curves_of, after)) and not any("curves" in trial.user_attrs for trial in after)
    assert load(sqlite_url, "theirs").trials[0].user_attrs == kept
