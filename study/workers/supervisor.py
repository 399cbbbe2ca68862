"""The launcher starts workers, replaces those that crash, shows progress, and leaves none behind."""

import gc
import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Protocol

from objectives import cache
from objectives.data import Data
from objectives.data.splits import fingerprint
from storage.errors import Unavailable
from study.planning.job import Job, Placement, StudyJob
from study.records.progress import Progress, read_progress
from study.workers.children import can_fork, start_child
from study.workers.errors import LaunchError
from study.workers.publisher import run_publisher
from study.workers.stopping import GRACE_SECONDS, Stop, Stopped, kill_family
from study.workers.worker import BUSY, FATAL, FINISHED, run_worker

POLL_SECONDS = 1.0
PUBLISH_SECONDS = 30.0
CRASHES_FOR_EACH_WORKER = 4  # with no progress between them


class Display(Protocol):
    def say(self, text: str) -> None: ...

    def show(self, progresses: list[Progress], activity: str) -> None: ...


def supervise(job: Job, deadline: float, display: Display) -> tuple[bool, int | None]:
    """Run the job. Says whether it finished before `deadline` on the monotonic clock, and which signal came."""
    stop = Stop()
    with stop.listening():
        supervisor = _Supervisor(job if can_fork() or not job.placements else _with_data_on_disk(job), stop, display)
        try:
            finished = supervisor.until(lambda: bool(stop.signal) or time.monotonic() > deadline)
        finally:
            supervisor.end_children()
    return finished, stop.signal


def _with_data_on_disk(job: Job) -> Job:
    data = job.data
    assert isinstance(data, Data)
    if data.is_streamed:
        return job
    name = cache.digest(data.fingerprint, data.shape, data.mean is None, data.test and fingerprint(data.test))
    return replace(job, data=cache.made_once(cache.folder("splits") / f"{name}.pt", data.save))


class _Supervisor:
    def __init__(self, job: Job, stop: Stop, display: Display) -> None:
        self.job, self.stop, self.display = job, stop, display
        self.workers: dict[Placement, tuple[BaseProcess, Connection]] = {}
        self.publishers: dict[int, BaseProcess] = {}
        self.to_publish = [a for a in job.study_jobs if a.study.is_search]
        self.progresses: dict[int, Progress] = {}
        self.activities: dict[Placement, str] = {}
        self.noticed: set[str] = set()
        self.crashes, self.furthest = 0, 0.0
        self.finished = not job.placements

    def until(self, should_stop: Callable[[], bool]) -> bool:
        gc.freeze()  # so that forked workers keep sharing the launcher's pages
        for placement in self.job.placements:
            self._start(placement)
        next_poll, next_figures = 0.0, time.monotonic() + PUBLISH_SECONDS
        while not self.finished:
            wait([handle for process, pipe in self.workers.values() for handle in (process.sentinel, pipe)], 0.2)
            if should_stop():
                return False
            self._hear_workers()
            if time.monotonic() >= next_poll or self.finished:
                next_poll = time.monotonic() + POLL_SECONDS
                self._poll()
                self._publish_finished()
            if time.monotonic() >= next_figures and not self.finished:
                next_figures = time.monotonic() + 2 * PUBLISH_SECONDS
                for study_job in self.to_publish:
                    self._publish(study_job, final=False)
        for process, _ in self.workers.values():
            process.terminate()
        while (self.to_publish or self._publishing()) and not should_stop():
            self._publish_finished()
            wait([process.sentinel for process in self._publishing()], 0.2)
        return True

    def end_children(self) -> None:
        children = [*(process for process, _ in self.workers.values()), *self.publishers.values()]
        for process in children:
            process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        for process in children:
            process.join(max(0, deadline - time.monotonic()))
            if process.is_alive() and process.pid:
                kill_family(process.pid)
                process.join()

    def _start(self, placement: Placement) -> None:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        self.workers[placement] = start_child(self.job.database, run_worker, self.job, placement, pipe=theirs), ours
        theirs.close()

    def _hear_workers(self) -> None:
        for placement, (process, pipe) in list(self.workers.items()):
            status = process.exitcode  # first, so that a dead worker's last words are in the pipe
            with suppress(EOFError):
                while pipe.poll():
                    kind, text = pipe.recv()
                    if kind == FATAL:
                        raise LaunchError(text)
                    if kind == BUSY:
                        self.activities[placement] = text
                    else:
                        self._notice(text)
            if status is None:
                continue
            del self.workers[placement]
            self.activities.pop(placement, None)
            pipe.close()
            self.finished |= status == FINISHED
            if not self.finished:
                self._replace(placement, f"signal {-status}" if status < 0 else f"status {status}")

    def _replace(self, placement: Placement, ending: str) -> None:
        self.crashes += 1
        if self.crashes > CRASHES_FOR_EACH_WORKER * len(self.job.placements):
            hint = " Signal 9 often means that memory ran out: try fewer --workers." if ending == "signal 9" else ""
            raise LaunchError(f"workers keep dying with {ending}, and make no progress.{hint}")
        self.display.say(f"Worker {placement.index} ended with {ending}; starting another")
        self._start(placement)

    def _notice(self, text: str) -> None:
        if text not in self.noticed:
            self.noticed.add(text)
            self.display.say(text)

    def _poll(self) -> None:
        # Interruptible, since a server that hangs would otherwise keep Ctrl-C waiting.
        with suppress(Unavailable, Stopped), self.stop.interruptible(), self.job.database.reading() as connection:
            self.progresses = {a.study.id: read_progress(connection, a.study) for a in self.job.study_jobs}
            self.display.show(list(self.progresses.values()), max(self.activities.values(), default=""))
        with suppress(Unavailable):
            self.job.database.flush()
        if (done := sum(progress.done for progress in self.progresses.values())) > self.furthest:
            self.crashes, self.furthest = 0, done

    def _publishing(self) -> list[BaseProcess]:
        return [process for process in self.publishers.values() if process.is_alive()]

    def _publish_finished(self) -> None:
        for study_job in list(self.to_publish):
            progress = self.progresses.get(study_job.study.id)
            complete = self.finished or (progress and progress.finished >= study_job.schedule.n_trials)
            if complete and self._publish(study_job, final=True):
                self.to_publish.remove(study_job)

    def _publish(self, study_job: StudyJob, final: bool) -> bool:
        study, database = study_job.study, self.job.database
        if self.publishers.get(study.id) in self._publishing():
            return False
        self.publishers[study.id] = start_child(database, run_publisher, database, study, final)
        return True
