"""Saves a study's recommendation and its figures, in a process of its own that yields to training."""

import os
import signal
import sys
import warnings

from objectives.errors import describe
from storage.database import Database
from storage.errors import Unavailable
from storage.studies import system_attr_keys
from storage.urls import masked
from study.analysis import analyse
from study.analysis.answer import answer_of
from study.records.frozen import snapshot
from study.records.progress import read_progress
from study.records.studies import LaunchedStudy, reread, update
from study.views.cards import are_current, draw_cards, save_cards
from study.views.sections import count_finished
from study.workers.stopping import SIGNALS, end_with_parent

FINAL_WAIT_SECONDS = 120


def run_publisher(database: Database, study: LaunchedStudy, final: bool) -> None:
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    end_with_parent()
    os.nice(0 if final else 15)
    try:
        database.patiently(lambda: _publish(database, study), lambda _: None, FINAL_WAIT_SECONDS if final else 0)
    except Exception as error:
        if final or not isinstance(error, Unavailable):
            print(
                masked(f"The figures of {study.name} could not be saved ({describe(error)})"),
                file=sys.stderr,
                flush=True,
            )
    database.close()
    os._exit(0)


def _publish(database: Database, study: LaunchedStudy) -> None:
    with database.reading() as connection:
        finished = read_progress(connection, study).finished
        if are_current(reread(connection, study), system_attr_keys(connection, study), finished):
            return
    with warnings.catch_warnings(action="ignore"):
        loaded = snapshot(database, study)
        finished = count_finished(loaded)
        analysis = analyse(loaded)
        answer, cards = answer_of(analysis, finished), draw_cards(loaded, analysis, finished)
    with database.writing(lock=f"figures of {study.uid}") as connection:
        if reread(connection, study).record.analysed_trials <= finished:  # another machine may have been quicker
            update(connection, study, recommendation=answer, analysed_trials=finished)
            save_cards(connection, study, cards)
