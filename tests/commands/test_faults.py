"""Faults, struck at real processes. Whatever happens, the results are those of an undisturbed launch."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import time
from contextlib import closing, nullcontext
from urllib.request import urlopen

import optuna
import psutil
import pytest
import sqlalchemy as sa

from storage import tables
from storage.database import Database
from storage.urls import parse_url
from study import curves
from tests.launches import USER_CODE, Launch, leftovers, load, rows, states
from tests.postgres import PASSWORD, Postgres
from tests.views.servers import listening

pytestmark = pytest.mark.slow
NAME, TRIALS, EPOCHS, PASSES = "a-sgd-sa", 5, 8, 8
COMMON = ("--name", "a", "--optimizer", "sgd-sa", "--n-trials", TRIALS, "--survey", TRIALS, "--compile", "off")
FLAGS = (*COMMON, "--epochs", EPOCHS, "--batch-size", 256, "--pack", 1, "--checkpoint-seconds", 0)
SLOW = (*FLAGS, "--model", f"{USER_CODE}:Slow")
PAUSED = {"environment": {"PAUSE": "0.02"}}


def results(url):
    return [
        (t.state.name, t.params, t.value, t.intermediate_values, t.user_attrs, curves(t))
        for t in load(url, NAME).trials
    ]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    Launch(url := f"sqlite:///{folder}/study.db", SLOW, folder / "log").finish()
    assert states(url, NAME) == ["COMPLETE"] * TRIALS
    return results(url)


def test_killed_workers_are_replaced_and_their_trials_go_on_from_the_checkpoint(start, url, undisturbed, tmp_path):
    steps = tmp_path / "steps"
    steps.touch()
    launch = start(url, *SLOW, "--workers", 1, environment={"PAUSE": "0.03", "STEPS": str(steps)})
    for number in (0, TRIALS - 1):
        launch.until(lambda number=number: steps.stat().st_size > (number * EPOCHS + 3.3) * PASSES)
        launch.checkpointed(number)[0].kill()
    assert launch.finish().count("starting another") == 2
    assert results(url) == undisturbed and not leftovers(url)
    assert steps.stat().st_size <= (TRIALS * EPOCHS + 2) * PASSES  # each kill cost an epoch at most


def test_a_killed_launcher_leaves_no_orphans(start, command, url, undisturbed):
    launch = start(url, *SLOW, "--workers", 2, **PAUSED)
    launch.checkpointed()
    launch.process.kill()
    deadline = time.monotonic() + 30
    while launch.family() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not launch.family() and "RUNNING" not in states(url, NAME)
    command("launch", "--storage", url, *SLOW)
    assert results(url) == undisturbed


def test_a_relaunch_does_not_wait_for_the_leases_of_the_plainly_dead(start, command, url, undisturbed):
    launch = start(url, *SLOW, "--lease-seconds", 3600, **PAUSED)
    worker, _ = launch.checkpointed()
    shown = json.loads(command("status", "--storage", url, "--json").out)["studies"][0]["workers"]
    assert {"pid": worker.pid, "device": "cpu"}.items() <= next(w for w in shown if w["pid"] == worker.pid).items()
    assert not any("s3cr" in word for process in launch.family() for word in process.cmdline())
    os.killpg(launch.process.pid, signal.SIGKILL)
    launch.process.wait()
    assert "RUNNING" in states(url, NAME)
    command("launch", "--storage", url, *SLOW, "--lease-seconds", 3600)
    assert results(url) == undisturbed and not leftovers(url)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_and_hands_the_trials_back(start, command, url, undisturbed, number, tmp_path):
    steps = tmp_path / "steps"
    launch = start(
        url, *SLOW, "--workers", 1, "--checkpoint-seconds", 60, environment={"PAUSE": "0.05", "STEPS": str(steps)}
    )
    launch.until(lambda: steps.exists() and steps.stat().st_size > 1.5 * PASSES)
    (os.killpg if number == signal.SIGINT else os.kill)(launch.process.pid, number)  # Ctrl-C reaches the whole group
    assert "run the same command" in launch.finish(128 + number) and not launch.family()
    assert states(url, NAME) == ["WAITING"] and len(leftovers(url)) == 1
    command("launch", "--storage", url, *SLOW)
    assert results(url) == undisturbed


def test_a_time_limit_hands_back_the_trial_in_training(command, sqlite_url, undisturbed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PAUSE", "0.1")  # the launch would take 32 s
        age = time.time() - psutil.Process().create_time()
        assert "Out of time" in command("launch", *SLOW, "--workers", 1, "--timeout", age + 5).out
    assert states(sqlite_url, NAME) == ["WAITING"] and len(leftovers(sqlite_url)) == 1
    command("launch", *SLOW)
    assert results(sqlite_url) == undisturbed


def test_a_frozen_worker_loses_its_trial_and_carries_on_when_woken(start, url, undisturbed):
    launch = start(url, *SLOW, "--workers", 2, "--lease-seconds", 1, "--checkpoint-seconds", 0.4, **PAUSED)
    worker, number = launch.checkpointed()
    if url.startswith("sqlite"):  # frozen within a write, it would hold the file's lock, and nobody could go on
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            worker.suspend()
            launch.until(lambda: worker.status() == psutil.STATUS_STOPPED)
    else:
        worker.suspend()
    launch.until(lambda: states(url, NAME)[number] == "COMPLETE")
    worker.resume()
    holder = sa.select(tables.workers.c.pid).join(tables.leases, tables.leases.c.worker == tables.workers.c.worker)
    launch.until(lambda: (worker.pid,) in rows(url, holder))
    assert "starting another" not in launch.finish()
    assert results(url) == undisturbed and not leftovers(url)


def test_postgres_may_come_up_late_and_crash_midway(start, postgres, undisturbed, tmp_path):
    steps = tmp_path / "steps"
    with Postgres() as server:
        url = server.new_database()
        server.stop()
        launch = start(url, *SLOW, "--workers", 2, environment={"PAUSE": "0.03", "STEPS": str(steps)})
        launch.until(lambda: "Trying again" in launch.output)
        server.start()
        launch.until(lambda: len(rows(url, sa.select(tables.leases))) == 2 and steps.exists())
        server.stop()
        launch.until(lambda: steps.stat().st_size >= 2 * EPOCHS * PASSES)  # both trials train to their end meanwhile
        server.start()
        output = launch.finish()
        assert results(url) == undisturbed and not leftovers(url) and steps.stat().st_size == TRIALS * EPOCHS * PASSES
        stored = [
            value
            for table in (tables.study_attrs, tables.trial_attrs, tables.workers)
            for value in rows(url, sa.select(table))
        ]
        assert PASSWORD[:4] not in f"{output}{stored}"


def test_a_wrong_password_or_database_fails_at_once(command, postgres):
    assert "does not exist" in command("launch", "--storage", postgres.url("nothing"), status=2).err
    err = command("launch", "--storage", postgres.url("postgres").replace("s3cr", "hunter"), status=2).err
    assert "password authentication failed" in err and "hunter" not in err


def test_out_of_memory_shrinks_the_pack_and_one_trial_too_large_says_so(start, url):
    def launch(hunger, *more):
        def limit():
            resource.setrlimit(resource.RLIMIT_DATA, (5 * 2**30,) * 2)

        flags = (*FLAGS, "--model", f"{USER_CODE}:Hungry", "--pack", 4, "--workers", 1, "--device", "cpu", *more)
        return start(url, *flags, environment={"HUNGER": str(hunger)}, preexec_fn=limit)

    assert "a single trial does not fit" in launch(6 * 2**30).finish(1)
    assert set(states(url, NAME)) == {"WAITING"}
    output = launch(3 * 2**29).finish()
    assert "packs shrink to 2" in output and "shrink to 1" not in output and states(url, NAME) == ["COMPLETE"] * TRIALS


def test_a_model_that_raises_stops_the_launch_and_burns_no_budget(command, url, monkeypatch):
    flags = ("--storage", url, *FLAGS, "--workers", 2, "--model")
    assert "the cause of it all" in command("launch", *flags, f"{USER_CODE}:AlwaysRaises", status=1).err
    assert (
        "the cause of it all" in command("launch", *flags, f"{USER_CODE}:RaisesInTraining", "--pack", 2, status=1).err
    )
    assert 3 <= len(states(url, NAME)) <= 8 and "RUNNING" not in states(url, NAME)
    monkeypatch.setenv("MENDED", "1")
    command("launch", *flags, f"{USER_CODE}:RaisesInTraining")
    assert states(url, NAME).count("COMPLETE") == TRIALS


def test_workers_that_always_crash_stop_the_launch(command):
    assert "keep dying" in command("launch", *FLAGS, "--model", f"{USER_CODE}:Crashes", "--workers", 1, status=1).err


def test_a_damaged_checkpoint_restarts_its_trial(start, command, url, undisturbed):
    launch = start(url, *SLOW, **PAUSED)
    launch.checkpointed()
    launch.process.terminate()
    launch.finish(143)
    with load(url, NAME)._storage._backend.engine.begin() as connection:
        connection.execute(sa.update(tables.blobs).where(tables.blobs.c.kind == "checkpoint").values(content=b"rot"))
    assert "is damaged, so that trial starts again" in command("launch", "--storage", url, *SLOW).out
    assert results(url) == undisturbed


def test_a_full_disk_is_named_and_finished_trials_stay_whole(start, command, url, undisturbed):
    command("launch", "--storage", url, *SLOW, "--n-trials", 2, "--survey", 2)
    if url.startswith("sqlite"):
        launch = start(url, *SLOW, **PAUSED)
        launch.checkpointed()
        for process in launch.family():
            process.rlimit(psutil.RLIMIT_FSIZE, (4096, 4096))
        output = launch.finish(1)
    else:  # the server's own error for a full disk
        engine = load(url, NAME)._storage._backend.engine
        with engine.begin() as connection:
            body = "BEGIN RAISE 'No space left on device' USING ERRCODE = 'disk_full'; END"
            connection.exec_driver_sql(f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
            connection.exec_driver_sql("CREATE TRIGGER f BEFORE INSERT ON sgd_study_blobs EXECUTE FUNCTION fail()")
        output = command("launch", "--storage", url, *SLOW, status=1).err
        with engine.begin() as connection:
            connection.exec_driver_sql("DROP FUNCTION fail CASCADE")
    assert "disk is full" in output and results(url)[:2] == undisturbed[:2]
    command("launch", "--storage", url, *SLOW)
    assert results(url) == undisturbed


def test_the_dashboard_can_poll_throughout_a_sqlite_run(start, sqlite_url, undisturbed):
    launch, seen = start(sqlite_url, *SLOW, "--workers", 1, environment={"PAUSE": "0.04"}), set()
    launch.checkpointed()
    with listening("-m", "study.dashboard", "--storage", sqlite_url) as address:
        while launch.process.poll() is None:
            with urlopen(f"{address}/api/studies/1") as reply:
                seen.add(len(json.load(reply)["trials"]))
            time.sleep(0.1)
    launch.finish()
    assert TRIALS in seen and results(sqlite_url) == undisturbed


def test_a_study_deleted_under_a_launch_stops_it_and_can_be_created_again(start, command, url, undisturbed):
    launch = start(url, *SLOW, "--seed", 1, "--workers", 1, environment={"PAUSE": "0.1"})
    launch.checkpointed()
    study, database = load(url, NAME), Database(parse_url(url))
    # On PostgreSQL, Optuna's deletion fails if it meets a worker's write.
    with nullcontext() if database.is_sqlite else database.writing(lock=study.user_attrs["uid"]):
        optuna.delete_study(study_name=NAME, storage=study._storage)
    command("launch", "--storage", url, *SLOW)
    assert "was deleted" in launch.finish(1) and results(url) == undisturbed


def test_the_sqlite_file_alone_holds_the_finished_trials_after_a_kill(start, sqlite_url, tmp_path):
    flags = ("--name", "a", "--optimizer", "sgd", "--model", f"{USER_CODE}:Slow", "--epochs", 1, "--compile", "off")
    launch = start(sqlite_url, *flags, "--workers", 1, "--pack", 1, environment={"PAUSE": "0.01"})
    launch.until(lambda: "Study" in launch.output and states(sqlite_url, "a-sgd").count("COMPLETE") >= 2)
    time.sleep(4)
    os.killpg(launch.process.pid, signal.SIGKILL)
    launch.process.wait()
    shutil.copy(tmp_path / "study.db", tmp_path / "copy.db")
    assert states(f"sqlite:///{tmp_path}/copy.db", "a-sgd").count("COMPLETE") >= 2
