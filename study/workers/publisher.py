"""Saves a study's recommendation and its figures, in a process of its own that yields to training."""

import os
import signal
import sys
import warnings

from objectives.errors import describe
from objectives.spaces import readable
from storage.database import Database
from storage.errors import Unavailable
from study.analysis import Analysis, analyse
from study.records.finding import load
from study.records.progress import read_progress
from study.records.studies import OurStudy, Recommendation, StudyRecord, reread, update
from study.views.cards import publish
from study.workers.stopping import SIGNALS, end_with_parent

FINAL_WAIT_SECONDS = 120


def run_publisher(database: Database, study: OurStudy, final: bool) -> None:
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    end_with_parent()
    os.nice(0 if final else 15)
    try:
        # One writer, over all machines: two would corrupt each other's figures.
        with database.exclusively(f"figures of {study.uid}", wait=FINAL_WAIT_SECONDS if final else 0):
            _publish(database, study)
    except Exception as error:
        if final or not isinstance(error, Unavailable):
            print(f"The figures of {study.name} could not be saved ({describe(error)})", file=sys.stderr, flush=True)
    database.close()
    os._exit(0)


def _publish(database: Database, study: OurStudy) -> None:
    with database.reading() as connection:
        finished, record = read_progress(connection, study).finished, reread(connection, study).record
    if finished == record.analysed_trials and (record.recommendation or not finished):
        return

    def store(**changes: object) -> None:
        def write() -> None:
            with database.writing() as connection:
                update(connection, study, **changes)

        database.patiently(write, lambda _: None, seconds=30)

    with warnings.catch_warnings(action="ignore"):
        (loaded,) = load(database, [study])
        analysis = analyse(loaded)
        store(recommendation=_recommendation(analysis, record, finished))
        publish(loaded, analysis)
    store(analysed_trials=finished)


def _recommendation(analysis: Analysis, record: StudyRecord, finished: int) -> Recommendation:
    advice = analysis.details and analysis.details.advice
    if not (advice and record.space):
        return Recommendation(trials=finished, notes=analysis.findings[:1])
    params = advice.setting.params
    return Recommendation(
        trials=finished,
        settings=readable(params),
        hyperparameters=record.optimizer.hyperparameters(record.space, params),
        expected=advice.expected,
        notes=advice.warnings,
    )
