"""Saves a study's figures for the dashboard, in a process of its own that yields to training."""

import os
import signal
import sys
import warnings

from objectives.errors import describe
from storage import studies, trials
from storage.database import Database
from storage.errors import Unavailable
from storage.studies import StoredStudy
from storage.trials import COUNTED
from study.catalogue import load
from study.pruning import Pruner
from study.workers.stopping import SIGNALS, end_with_parent

FINAL_WAIT_SECONDS = 120


def run_publisher(database: Database, study: StoredStudy, prune: bool, final: bool) -> None:
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    end_with_parent()
    os.nice(0 if final else 15)
    try:
        # One writer, over all machines: two would corrupt each other's figures.
        with database.exclusively(f"figures of {study.uid}", wait=FINAL_WAIT_SECONDS if final else 0):
            _publish(database, study, prune)
    except Exception as error:
        if final or not isinstance(error, Unavailable):
            print(f"The figures of {study.name} could not be saved ({describe(error)})", file=sys.stderr, flush=True)
    database.close()
    os._exit(0)


def _publish(database: Database, study: StoredStudy, prune: bool) -> None:
    with database.reading() as connection:
        history = trials.read_states(connection, study)
        finished = sum(trial.state in COUNTED for trial in history)
        if finished == studies.reread(connection, study).attrs.get("analysed_trials", 0):
            return
        trials.fill(connection, history, ["phase"])

    def store(attrs: dict[str, object]) -> None:
        with database.writing() as connection:
            studies.check_exists(connection, study)
            studies.set_attrs(connection, study, attrs)

    if prune and any(trial.attrs.get("phase") == "search" for trial in history):
        pruner = Pruner(study.attrs["definition"])
        pruner.learn(history)
        decision = {"summary": pruner.summary(sum(t.state == "PRUNED" for t in history)), "epochs": [*pruner.forecasts]}
        database.patiently(lambda: store({"pruning": decision}), lambda _: None, seconds=30)

    from study.views.cards import publish

    with warnings.catch_warnings(action="ignore"):
        publish(*load(database, [study]))
    database.patiently(lambda: store({"analysed_trials": finished}), lambda _: None, seconds=30)
