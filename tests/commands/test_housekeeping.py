"""Copying, deleting, dry runs, the cache, and SQLite files as people handle them."""

import io
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import optuna
import pytest
import sqlalchemy as sa
from optuna_dashboard import get_note, save_note
from PIL import Image

from objectives import cache, memory
from storage import tables
from tests.launches import ROOT, USER_CODE, leftovers, load, rows, states

FLAGS = ("--name", "a", "--epochs", 2, "--batch-size", 256, "--compile", "off", "--n-trials", 12)
FEW = ("--optimizer", "sgd-sa,sgd", "--seeds", 2, "--top", 1, "--selection-seeds", 1, "--no-untuned")
SLOW = (*FLAGS, "--optimizer", "sgd", "--model", f"{USER_CODE}:Slow", "--epochs", 8, "--n-trials", 2, "--pack", 1)


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_copy_to_postgres_and_back_is_whole(command, sqlite_url, postgres, tmp_path):
    command("compare", *FLAGS, *FEW, "--dataset", "digits")
    there, back = postgres.new_database(), f"sqlite:///{tmp_path}/back.db"
    command("launch", *FLAGS, "--name", "other", "--n-trials", 1, "--storage", there)  # so that the ids differ
    original = load(sqlite_url, "a-sgd")
    save_note(original, "of the study")
    assert "s3cr" not in command("copy", "--to", there).out
    assert "already holds a-" in command("copy", "--to", there, status=2).err
    command("copy", "--storage", there, "--name", "a", "--to", back)
    for url, out in ((sqlite_url, "first"), (back, "second")):
        command("export", "--storage", url, "--out", out)
    assert files("first") == files("second") and {"verdict.csv", "sgd/weights.safetensors"} <= files("first").keys()
    copied = load(back, "a-sgd")
    for one, other in zip(original.trials, copied.trials, strict=True):
        assert vars(one) | {"_trial_id": 0} == vars(other) | {"_trial_id": 0}
    assert get_note(copied) == "of the study"
    assert (
        len({json.dumps(s._storage.get_study_system_attrs(s._study_id), sort_keys=True) for s in (original, copied)})
        == 1
    )
    assert not list(tmp_path.glob(".*"))


def test_a_study_that_optuna_copied_within_its_database_gets_the_weights(command, sqlite_url, tmp_path):
    command("launch", *FLAGS, "--optimizer", "sgd", "--n-trials", 2)
    optuna.copy_study(from_study_name="a-sgd", from_storage=sqlite_url, to_storage=sqlite_url, to_study_name="b-sgd")
    command("copy", "--to", there := f"sqlite:///{tmp_path}/there.db")
    command("delete", "--storage", there, "--name", "a", "--yes")
    command("export", "--storage", there, "--out", "twin")
    command("export", "--name", "a", "--out", "original")
    assert files("twin")["sgd/weights.safetensors"] == files("original")["sgd/weights.safetensors"]


@pytest.mark.slow
def test_a_live_study_is_not_deleted_and_its_copy_goes_on_from_the_checkpoint(start, command, url, tmp_path):
    launch = start(url, *SLOW, "--workers", 1, "--checkpoint-seconds", 0, environment={"PAUSE": "0.2"})
    launch.checkpointed()
    assert "has a live worker" in command("delete", "--storage", url, "--name", "a", "--yes", status=2).err
    command("copy", "--storage", url, "--to", copy := f"sqlite:///{tmp_path}/copy.db")
    assert states(copy, "a-sgd") == ["WAITING"] and len(leftovers(copy)) == 1
    command("launch", *SLOW, "--storage", copy)
    assert states(copy, "a-sgd") == ["COMPLETE"] * 2


def test_deleting_asks_first_and_frees_the_space(command, url, tmp_path, monkeypatch):
    for name, width in (("a", 600), ("b", 8)):
        command("launch", *FLAGS, "--name", name, "--n-trials", 1, "--width", width, "--storage", url)
    assert "--name" in command("delete", "--storage", url, status=2).err
    for answer, status in (("", 2), ("no\n", 2), ("y\n", 0)):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        assert "a-sgd-sa: 1 trial" in command("delete", "--storage", url, "--name", "a", status=status).out
    assert {name for (name,) in rows(url, sa.select(tables.studies.c.study_name))} == {"b-sgd-sa", "b-sgd-g2"}
    assert len(rows(url, sa.select(tables.blobs.c.study))) == 2
    assert sum(path.stat().st_size for path in tmp_path.glob("study.db*")) < 1e6  # the weights took 6 MB


def test_a_search_is_deleted_with_its_reruns_and_a_users_study_is_not_retrained(command, sqlite_url):
    command("launch", *FLAGS, "--n-trials", 2)
    command("retrain", "--seeds", 1, "--compile", "off")
    command("delete", "--name", "a-sgd-g2", "--yes")
    assert set(optuna.get_all_study_names(sqlite_url)) == {"a-sgd-sa", "a-sgd-sa-retrain-2"}
    optuna.create_study(storage=sqlite_url, study_name="own")
    assert "an objective of its own" in command("retrain", "--name", "own", status=2).err


def test_a_dry_run_stores_nothing_and_knows_what_is_left(command, tmp_path):
    out = command("launch", *FLAGS, "--dry-run").out
    assert "a-sgd-g2: 12 trials" in out and "Estimate 0:" in out and "GB of memory" in out and not files(tmp_path)
    command("launch", *FLAGS, "--n-trials", 2)
    assert "10 left to run" in command("launch", *FLAGS, "--dry-run").out
    assert "epochs is 2, not 3" in command("launch", *FLAGS, "--epochs", 3, "--dry-run", status=2).err
    assert "2/2 trials" in command("status").out


def test_a_finished_database_is_read_in_a_read_only_folder(command, tmp_path):
    (folder := tmp_path / "archive é?").mkdir()
    command("launch", *FLAGS, "--optimizer", "sgd")
    (folder / "study.db").write_bytes(Path("study.db").read_bytes())
    folder.chmod(0o555)
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    for words in (["status"], ["export", "--out", tmp_path / "out"]):
        line = [*unprivileged, sys.executable, "-m", "study", *words]
        done = subprocess.run(
            line, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
        )
        assert "a-sgd" in done.stdout, done.stderr
    assert [path.name for path in folder.iterdir()] == ["study.db"]


@pytest.mark.parametrize("limit", [100, 2000])
def test_an_export_that_a_full_disk_cut_short_can_be_repeated(command, limit):
    command("launch", *FLAGS, "--optimizer", "sgd", "--n-trials", 2)

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    write_text = Path.write_text
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        patch.setattr(
            Path, "write_text", lambda path, text, **k: write_text(path, text[:limit], **k) < len(text) and full()
        )
        assert "No space left" in command("export", status=1).err
    command("export")
    assert Path("export/sgd/weights.safetensors").exists()


def test_a_truncated_cache_entry_is_made_again(tmp_path):
    path = cache.made_once(tmp_path / "entry.npy", lambda new: np.save(new, np.arange(9)))
    assert cache.made_once(path, pytest.fail) == path
    path.write_bytes(path.read_bytes()[:-3])
    assert np.load(cache.made_once(path, lambda new: np.save(new, np.arange(9)))).sum() == 36


def test_copies_of_data_give_way_to_newer_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("STUDY_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_DATA_BYTES", 25)
    for hours, name in enumerate("abacd"):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda hours=hours: 1e9 + 3600 * hours)
            cache.copy_of_data(f"{name}.pt", lambda path: path.write_bytes(bytes(10)))
    assert {path.name[0] for path in (tmp_path / "data").iterdir()} == {"c", "d"}


@pytest.mark.slow
def test_a_small_archive_that_would_expand_past_a_memory_limit_is_refused(start, sqlite_url, tmp_path):
    np.savez_compressed(tmp_path / "large.npz", x=np.zeros((1500, 1000, 1000), np.uint8), y=np.arange(1500) % 2)
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)}
    assert "1.5 GB decoded" in start(sqlite_url, "--dataset", "large.npz", **limit).finish(2)


def test_the_tightest_cgroup_above_the_process_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    for group, limit in (("job", 1000), ("job/step", "max")):
        (folder := tmp_path / group).mkdir()
        for name, text in (("max", limit), ("current", 700), ("stat", "anon 500\ninactive_file 200")):
            (folder / f"memory.{name}").write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    assert list(memory._under_cgroups(tmp_path / "cgroup")) == [500]


def test_an_image_size_whose_model_cannot_fit_is_refused_before_decoding(command, tmp_path, monkeypatch):
    for number in range(20):
        (folder := tmp_path / f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), number).save(folder / f"{number}.png")
    monkeypatch.setattr("objectives.data.image_folder.decode", pytest.fail)
    err = command("launch", "--dataset", "photos", "--image-size", 4096, "--width", 8192, status=2).err
    assert "smaller --image-size" in err
