"""Saves a study's figures for the dashboard, in a process of its own that yields to training."""

import os
import signal
import sys
import warnings

from objectives.errors import describe
from storage import studies
from storage.database import Database
from storage.errors import Unavailable
from storage.studies import StoredStudy
from study.catalogue import load
from study.standing import read_standing
from study.workers.stopping import SIGNALS, end_with_parent

FINAL_WAIT_SECONDS = 120


def run_publisher(database: Database, study: StoredStudy, final: bool) -> None:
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


def _publish(database: Database, study: StoredStudy) -> None:
    with database.reading() as connection:
        finished = read_standing(connection, study).finished
        if finished == studies.reread(connection, study).attrs.get("analysis", {}).get("trials", 0):
            return
    import threadpoolctl

    from study.views.cards import publish

    with threadpoolctl.threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        findings = publish(*load(database, [study]))

    def store() -> None:
        with database.writing() as connection:
            studies.check_exists(connection, study)
            studies.set_attrs(connection, study, {"analysis": {"trials": finished, "findings": findings}})

    database.patiently(store, lambda _: None, seconds=30)
