"""Saves a study's figures for the dashboard, in a process of its own that yields to training."""

import os
import signal
import sys
import warnings

from objectives.errors import describe
from storage.database import Database
from storage.errors import Unavailable
from study.records.finding import load
from study.records.progress import read_progress
from study.records.studies import OurStudy, Pruning, reread, update
from study.records.trials import SEARCH, count, read_history
from study.search.pruning import Pruner
from study.workers.stopping import SIGNALS, end_with_parent

FINAL_WAIT_SECONDS = 120


def run_publisher(database: Database, study: OurStudy, prune: bool, final: bool) -> None:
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


def _publish(database: Database, study: OurStudy, prune: bool) -> None:
    with database.reading() as connection:
        finished = read_progress(connection, study).finished
        if finished == reread(connection, study).record.analysed_trials:
            return
        history = read_history(connection, study)

    def store(**changes: object) -> None:
        with database.writing() as connection:
            update(connection, study, **changes)

    if prune and any(trial.record.phase == SEARCH for trial in history):
        pruner = Pruner(study.record)
        pruner.learn(history)
        decision = Pruning(summary=pruner.summary(count(history, ("PRUNED",))), epochs=[*pruner.forecasts])
        database.patiently(lambda: store(pruning=decision), lambda _: None, seconds=30)

    from study.views.cards import publish

    with warnings.catch_warnings(action="ignore"):
        publish(*load(database, [study]))
    database.patiently(lambda: store(analysed_trials=finished), lambda _: None, seconds=30)
