"""Saves a study's recommendation and its figures, in a process of its own that yields to training."""

import os
import signal
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from multiprocessing.process import BaseProcess

from objectives.errors import describe
from storage.database import Database
from storage.errors import Unavailable
from storage.studies import system_attr_keys
from storage.urls import masked
from study.analysis import analyse
from study.analysis.answer import answer_of
from study.planning.job import StudyJob
from study.records.frozen import snapshot
from study.records.progress import Progress, read_progress
from study.records.studies import LaunchedStudy, reread, update
from study.views.cards import are_current, draw_cards, save_cards
from study.views.sections import count_finished
from study.workers.children import start_child
from study.workers.stopping import SIGNALS, end_with_parent

FIRST_SECONDS, LATER_SECONDS = 30, 60  # until an unfinished study's figures are saved
FINAL_WAIT_SECONDS = 120


class Publishers:
    """The launcher's side: at most one process for each study."""

    def __init__(self, database: Database, study_jobs: Sequence[StudyJob]) -> None:
        self.database, self.waiting = database, [each for each in study_jobs if each.study.is_search]
        self._processes: dict[int, BaseProcess] = {}
        self._due = time.monotonic() + FIRST_SECONDS

    @property
    def running(self) -> list[BaseProcess]:
        return [process for process in self._processes.values() if process.is_alive()]

    def follow(self, progresses: Mapping[int, Progress]) -> None:
        if due := time.monotonic() >= self._due:
            self._due = time.monotonic() + LATER_SECONDS
        for each in list(self.waiting):
            final = each.study.id in progresses and progresses[each.study.id].finished >= each.schedule.n_trials
            if final or due:
                self._start(each, final)

    def finish(self) -> None:
        """To be repeated until none is waiting."""
        for each in list(self.waiting):
            self._start(each, final=True)

    def _start(self, study_job: StudyJob, final: bool) -> None:
        study = study_job.study
        if self._processes.get(study.id) not in self.running:
            self._processes[study.id] = start_child(self.database, _run, self.database, study, final)
            if final:
                self.waiting.remove(study_job)


def _run(database: Database, study: LaunchedStudy, final: bool) -> None:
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
