"""8 workers and 2,000 trials on a loopback PostgreSQL; then 32 workers on SQLite.

The first meets kills, restarts, stalls, stock Optuna's writes, and trials that crash or hang.
"""

import json
import os
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress

import optuna
import psutil
import sqlalchemy as sa

from benchmarks.harness import arguments, work_folder
from objectives.randomness import initial_seed
from storage import tables
from storage.errors import StorageError
from study import curves as curves_of
from tests.launches import USER_CODE, Launch, leftovers, load, rows
from tests.postgres import Postgres
from tests.proxy import Proxy

TRIALS, KILLS, RESTARTS, LIMIT_SECONDS = 2000, 24, 2, 1200
STALL_SECONDS = 20
POISONS = {100: "hang", 300: "crash", 700: "hang", 1200: "crash"}  # by trial
NAME = "soak-sgd-sa"
FINISHED = sa.select(sa.func.count()).where(tables.trials.c.state.in_(["COMPLETE", "PRUNED"]))
BUSY = sa.select(tables.workers.c.pid).where(tables.workers.c.worker == tables.leases.c.worker).distinct()
ADDED = 2.25  # the value of a stock tool's trials


@contextmanager
def launched(url, log, *flags):
    poisons = {initial_seed((0, 0, number)): kind for number, kind in POISONS.items()}
    launch = Launch(url, ("--epochs", 8, "--checkpoint-seconds", 0.5, *flags), log, {"POISONS": json.dumps(poisons)})
    try:
        yield launch
    finally:
        if launch.family():
            os.killpg(launch.process.pid, signal.SIGKILL)


def check(url, name, count, poisoned=()):
    trials = load(url, name).trials
    states = Counter(trial.state.name for trial in trials)
    assert len(trials) - len(poisoned) == count == states["COMPLETE"] + states["PRUNED"] and not leftovers(url), states
    assert [trial.number for trial in trials if trial.state.name == "FAIL"] == list(poisoned)
    assert [trial.number for trial in trials] == list(range(len(trials)))
    trials = [trial for trial in trials if trial.value != ADDED and trial.number not in poisoned]
    survey = [tuple(trial.params.values()) for trial in trials if trial.user_attrs["phase"] == "survey"]
    assert len(set(survey)) == len(survey)
    for trial in trials:
        curve = curves_of(trial)["val_loss"]
        assert trial.intermediate_values == {epoch: v for epoch, v in enumerate(curve, 1) if v is not None}
    return dict(states)


def write_as_stock(url):
    study = load(url, NAME)
    study.enqueue_trial({"alpha": random.uniform(0.3, 0.9)})
    space = study.trials[0].distributions
    study.tell(study.ask(space), ADDED)  # it may be the enqueued one
    study.add_trial(optuna.trial.create_trial(params=study.trials[0].params, distributions=space, value=ADDED))
    study.set_user_attr("note", "mine")


def soak(folder):
    # Faults fall due as trials finish. Three workers are killed only by poison, so that their memory can be followed.
    faults = [(i / (KILLS + 3), "kill") for i in range(1, KILLS + 1)] + [(0.3, "restart"), (0.6, "restart")]
    faults = sorted([*faults, (0.45, "stall"), (0.75, "stall"), *((i / 10 + 0.01, "stock") for i in range(1, 9))])
    struck, memory, spared, began = Counter(), defaultdict(list), [], time.monotonic()
    with Postgres() as server, Proxy(server.port) as proxy:
        url = server.new_database()
        flags = ("--name", "soak", "--model", f"{USER_CODE}:Poisoned", "--compile", "off", "--optimizer", "sgd-sa")
        with launched(proxy.url(url), folder / "soak.log", *flags, "--n-trials", TRIALS, "--workers", 8) as launch:
            while launch.process.poll() is None:
                assert time.monotonic() - began < LIMIT_SECONDS, launch.output
                time.sleep(0.4)
                with suppress(StorageError, psutil.NoSuchProcess):
                    done, ours = rows(url, FINISHED)[0][0] / TRIALS, {p.pid: p for p in launch.family()}
                    busy = [pid for (pid,) in rows(url, BUSY) if pid in ours]
                    spared = spared or (busy[:3] if len(busy) > 3 else [])
                    for pid in ours.keys() & spared if 0.2 < done < 0.99 else ():
                        memory[pid].append(ours[pid].memory_info().rss / 1e6)
                    victims = [pid for pid in busy if pid not in spared]
                    if faults and done >= faults[0][0] and spared and victims:
                        struck[fault := faults.pop(0)[1]] += 1
                        if fault == "kill":
                            ours[random.choice(victims)].kill()
                        elif fault == "stock":
                            write_as_stock(url)
                        elif fault == "stall":
                            proxy.stalled = True
                            time.sleep(STALL_SECONDS)
                            proxy.stalled = False
                        else:
                            server.stop()
                            time.sleep(2)
                            server.start()
            launch.finish()
        print(
            f"PostgreSQL: {check(url, NAME, TRIALS, POISONS)} after {dict(struck)}, in {time.monotonic() - began:.0f} s"
        )
    assert struck["kill"] >= 20 and struck["restart"] == RESTARTS and struck["stall"] == 2 and memory
    for sizes in memory.values():
        print(f"  a worker's memory over {len(sizes)} looks: {sizes[0]:.0f} MB to {sizes[-1]:.0f} MB")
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
