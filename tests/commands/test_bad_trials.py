"""No single trial blocks a study."""

import json
import multiprocessing
import time
from pathlib import Path

import psutil
import pytest

from objectives.randomness import initial_seed
from study.workers import watching
from tests.launches import USER_CODE, leftovers, load, states

NAME = "a-sgd"
FLAGS = ("--name", "a", "--optimizer", "sgd", "--model", f"{USER_CODE}:Poisoned", "--epochs", 2, "--batch-size", 256)
FLAGS += ("--compile", "off", "--pruner", "none", "--workers", 1)


@pytest.fixture
def poison(monkeypatch):
    def give(kind, *seed):
        monkeypatch.setenv("POISONS", json.dumps({initial_seed(seed): kind}))

    return give


@pytest.mark.parametrize("pack", [1, 4])
def test_a_trial_that_crashes_fails_is_named_and_is_replaced_and_its_neighbours_go_on(command, url, poison, pack):
    poison("crash", 0, 0, 5)
    out = command("launch", "--storage", url, *FLAGS, "--n-trials", 8, "--pack", pack).out
    assert states(url, NAME) == ["COMPLETE"] * 5 + ["FAIL"] + ["COMPLETE"] * 3 and not leftovers(url)
    assert ("packs of 4" in out) == (pack == 4) and out.count("signal 11") == 4
    assert "Trial 5 (lr=" in out and "its worker died 4 times" in out


@pytest.mark.parametrize("pack", [1, 4])
@pytest.mark.slow
def test_a_trial_that_hangs_is_ended_by_the_studys_own_pace(command, sqlite_url, poison, pack, monkeypatch):
    monkeypatch.setattr(watching, "LEAST_SILENCE", 2)
    monkeypatch.setattr(watching, "SILENT_EPOCHS", 1)
    poison("hang", 0, 0, 5)
    assert "it made no progress for" in command("launch", *FLAGS, "--n-trials", 8, "--pack", pack).out
    assert states(sqlite_url, NAME) == ["COMPLETE"] * 5 + ["FAIL"] + ["COMPLETE"] * 3


@pytest.mark.slow
def test_status_shows_a_silence_and_the_time_limit_ends_it(start, command, sqlite_url, poison):
    poison("hang", 0, 0, 0)
    launch = start(sqlite_url, *FLAGS, "--n-trials", 2, "--pack", 1, "--trial-timeout", "8s", "--lease-seconds", 2)
    launch.until(lambda: "Study" in launch.output and "holds trial 0, with no progress for" in command("status").out)
    assert "passed --trial-timeout (8 s)" in launch.finish()
    assert states(sqlite_url, NAME) == ["FAIL", "COMPLETE", "COMPLETE"]


def test_trials_of_a_pack_that_pass_the_time_limit_end_the_launch(command, monkeypatch):
    monkeypatch.setenv("PAUSE", "0.05")
    flags = (*FLAGS, "--model", f"{USER_CODE}:Slow", "--epochs", 50, "--pack", 4, "--trial-timeout", 1)
    assert "passed --trial-timeout" in command("launch", *flags, status=1).err


def spin():
    while True:
        pass


@pytest.mark.parametrize(("doing", "ended"), [("sleeping", True), ("computing", False), ("suspended", False)])
def test_only_idle_silence_counts_in_full(doing, ended, monkeypatch):
    monkeypatch.setattr(watching, "LEAST_SILENCE", 1)
    process = multiprocessing.get_context("fork").Process(
        target=spin if doing == "computing" else lambda: time.sleep(60)
    )
    process.start()
    try:
        if doing == "suspended":
            psutil.Process(process.pid).suspend()
        watch = watching.Watch(process.pid, watching.Vitals(study=1))
        for _ in range(13):
            time.sleep(0.2)
            watch.look()
        assert bool(watch.complaint(None, epoch_seconds=0.01)) == ended and not watch.complaint(None, None)
    finally:
        process.kill()
        process.join()


def test_a_pack_that_is_killed_for_its_memory_halves_and_blames_no_trial(command, sqlite_url, monkeypatch):
    monkeypatch.setenv("WIDEST", "2")
    out = command("launch", *FLAGS, "--n-trials", 16, "--pack", 16).out
    assert "shrink to 2" in out and "shrink to 1" not in out and states(sqlite_url, NAME) == ["COMPLETE"] * 16


def test_a_traceback_is_kept_and_shown_and_the_report_has_no_path(command, sqlite_url, poison):
    poison("raise", 0, 0, 1)
    command("launch", *FLAGS, "--n-trials", 3, "--pack", 1)
    assert "lambda: 1 / 0" in command("status").out and "traceback" not in load(sqlite_url, NAME).trials[1].user_attrs
    (failure,) = json.loads(command("status", "--json").out)["studies"][0]["failures"]
    assert failure["number"] == 1 and str(USER_CODE) in failure["traceback"]
    command("report")
    report = Path("report.html").read_text()
    assert "lambda: 1 / 0" in report and "user_code.py" in report and str(USER_CODE.parent) not in report


@pytest.mark.parametrize("kind", ["raise", "crash"])
def test_a_rerun_that_keeps_failing_counts_as_guessing_until_it_is_mended(command, poison, kind, monkeypatch):
    poison(kind, 0, 2, 1)
    flags = (
        *FLAGS,
        "--optimizer",
        "adam",
        "--dataset",
        "digits",
        "--n-trials",
        2,
        "--seeds",
        3,
        "--top",
        1,
        "--pack",
        1,
    )
    out = command("compare", *flags, "--no-untuned", "--reference", "adam").out
    assert "sgd against adam" in out and "2 of those failed outright" in out
    monkeypatch.delenv("POISONS")
    assert "failed" not in command("compare", *flags, "--no-untuned", "--reference", "adam").out


@pytest.mark.slow
def test_a_model_whose_file_starts_threads_does_not_hang_its_workers(start, sqlite_url, tmp_path):
    lines = [
        "import torch",
        "torch.set_num_threads(2)",
        "torch.rand(2000, 2000).exp()",
        "from tests.user_code import Plain",
    ]
    (tmp_path / "net.py").write_text("\n".join([*lines, "wide = lambda: Plain().append(torch.nn.Linear(10, 3000))"]))
    start(sqlite_url, *FLAGS, "--model", "net.py:wide", "--n-trials", 1).finish(timeout=60)
    assert states(sqlite_url, NAME) == ["COMPLETE"]
