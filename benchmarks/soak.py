"""8 workers and 2,000 trials on a loopback PostgreSQL, through kills and restarts; then 32 workers on SQLite."""

import os
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress

import psutil
import sqlalchemy as sa

from benchmarks.harness import arguments, work_folder
from storage import tables
from storage.errors import StorageError
from study import curves as curves_of
from tests.launches import Launch, leftovers, load, rows
from tests.postgres import Postgres

TRIALS, KILLS, RESTARTS, LIMIT_SECONDS = 2000, 24, 2, 1200
NAME = "digits-mlp-sgd-sa"
FINISHED = sa.select(sa.func.count()).where(tables.trials.c.state.in_(["COMPLETE", "PRUNED"]))
BUSY = sa.select(tables.workers.c.pid).where(tables.workers.c.worker == tables.leases.c.worker).distinct()


@contextmanager
def launched(url, log, *flags):
    launch = Launch(url, ("--epochs", 8, "--checkpoint-seconds", 0.5, *flags), log)
    try:
        yield launch
    finally:
        if launch.family():
            os.killpg(launch.process.pid, signal.SIGKILL)


def check(url, name, count):
    trials = load(url, name).trials
    states = Counter(trial.state.name for trial in trials)
    assert len(trials) == count == states["COMPLETE"] + states["PRUNED"] and not leftovers(url), states
    survey = [tuple(trial.params.values()) for trial in trials if trial.user_attrs["phase"] == "survey"]
    assert len(set(survey)) == len(survey)
    for trial in trials:
        curve = curves_of(trial)["val_loss"]
        assert trial.intermediate_values == {epoch: v for epoch, v in enumerate(curve, 1) if v is not None}
    return dict(states)


def soak(folder):
    # Faults fall due as trials finish. Two workers are never killed, so that their memory can be followed.
    faults = sorted([(i / (KILLS + 3), "kill") for i in range(1, KILLS + 1)] + [(0.3, "restart"), (0.6, "restart")])
    struck, memory, spared, began = Counter(), defaultdict(list), [], time.monotonic()
    with Postgres() as server:
        url = server.new_database()
        with launched(
            url, folder / "soak.log", "--optimizer", "sgd-sa", "--n-trials", TRIALS, "--workers", 8
        ) as launch:
            while launch.process.poll() is None:
                assert time.monotonic() - began < LIMIT_SECONDS, launch.output
                time.sleep(0.4)
                with suppress(StorageError, psutil.NoSuchProcess):
                    done, ours = rows(url, FINISHED)[0][0] / TRIALS, {p.pid: p for p in launch.family()}
                    busy = [pid for (pid,) in rows(url, BUSY) if pid in ours]
                    spared = spared or (busy[:2] if len(busy) > 2 else [])
                    for pid in spared if 0.2 < done < 0.99 else ():
                        memory[pid].append(ours[pid].memory_info().rss / 1e6)
                    victims = [pid for pid in busy if pid not in spared]
                    if faults and done >= faults[0][0] and spared and victims:
                        struck[fault := faults.pop(0)[1]] += 1
                        if fault == "kill":
                            ours[random.choice(victims)].kill()
                        else:
                            server.stop()
                            time.sleep(2)
                            server.start()
            launch.finish()
        print(f"PostgreSQL: {check(url, NAME, TRIALS)} after {dict(struck)}, in {time.monotonic() - began:.0f} s")
    assert struck["kill"] >= 20 and struck["restart"] == RESTARTS and len(memory) == 2
    for sizes in memory.values():
        print(f"  a worker's memory from 20% to 99% of the study: {sizes[0]:.0f} MB to {sizes[-1]:.0f} MB")
        assert sizes[-1] < 1.1 * sizes[0]


def crowd(folder):
    url, began = f"sqlite:///{folder}/crowd.db", time.monotonic()
    with launched(url, folder / "crowd.log", "--n-trials", 400, "--workers", 32) as launch:
        output = launch.finish(timeout=LIMIT_SECONDS)
    assert not any(word in output for word in ("error", "failed", "unavailable", "starting another")), output
    found = [check(url, f"digits-mlp-{optimizer}", 400) for optimizer in ("sgd-sa", "sgd-g2")]
    print(f"SQLite, 32 workers: {found}, in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    where = work_folder(arguments(__doc__).parse_args())
    soak(where)
    crowd(where)
