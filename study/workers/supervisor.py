"""The launcher starts workers, replaces those that crash, shows progress, and leaves none behind."""

import gc
import multiprocessing
import signal
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from multiprocessing.sharedctypes import RawValue
from typing import Protocol

from objectives import cache
from objectives.data import Data
from objectives.data.splits import fingerprint
from storage import counts, deaths
from storage.deaths import Deaths
from storage.errors import Unavailable
from study.planning.job import Job, Placement, TrainingJob
from study.records.progress import Progress, read_progress
from study.records.studies import LaunchedStudy
from study.workers.children import can_fork, start_child
from study.workers.errors import LaunchError
from study.workers.publisher import Publishers
from study.workers.stopping import GRACE_SECONDS, Stop, Stopped, kill_family
from study.workers.watching import Vitals, Watch
from study.workers.worker import BUSY, FATAL, FINISHED, run_worker

POLL_SECONDS = 1.0
# Crashes with no progress between them that end the launch. One bad trial takes four.
CRASHES, CRASHES_FOR_EACH_WORKER = 8, 4
NOTABLE_SILENCE = 10  # seconds, and more than three epochs


class Display(Protocol):
    def say(self, text: str) -> None: ...

    def show(self, progresses: list[Progress], activity: str) -> None: ...


@dataclass
class _Child:
    placement: Placement
    name: str
    process: BaseProcess
    pipe: Connection
    watch: Watch
    follows_a_kill: bool
    activity: str = ""
    complaint: str = ""  # why the launcher killed it


def supervise(job: Job, display: Display, signals: Sequence[int]) -> int | None:
    """Runs the job until it is done, or one of the signals comes, which it then returns."""
    stop = Stop()
    with stop.listening(signals):
        supervisor = _Supervisor(job, stop, display)
        try:
            supervisor.run()
        finally:
            supervisor.end_children()
    return stop.signal


def _with_data_on_disk(job: Job) -> Job:
    if can_fork() or not isinstance(job, TrainingJob) or not isinstance(data := job.data, Data) or data.is_streamed:
        return job
    name = cache.digest(data.fingerprint, data.shape, data.mean is None, data.test and fingerprint(data.test))
    return replace(job, data=cache.copy_of_data(f"{name}.pt", data.save))


class _Supervisor:
    def __init__(self, job: Job, stop: Stop, display: Display) -> None:
        self.job, self.stop, self.display = job, stop, display
        self.workers: list[_Child] = []
        self.publishers = Publishers(job.database, job.study_jobs)
        self.progresses: dict[int, Progress] = {}
        self.epoch_seconds: dict[int, float] = {}  # by study
        self.noticed: set[str] = set()
        self.crashes, self.furthest = 0, 0.0
        self.finished = not job.placements

    def run(self) -> None:
        gc.freeze()  # so that forked workers keep sharing the launcher's pages
        for placement in self.job.placements:
            self._start(placement)
        next_poll = 0.0
        while not self.finished:
            wait([handle for child in self.workers for handle in (child.process.sentinel, child.pipe)], 0.2)
            if self.stop.signal:
                return
            self._hear_workers()
            self._watch_workers()
            if time.monotonic() >= next_poll or self.finished:
                next_poll = time.monotonic() + POLL_SECONDS
                self._poll()
                self.publishers.follow(self.progresses)
        for child in self.workers:
            child.process.terminate()
        while (self.publishers.waiting or self.publishers.running) and not self.stop.signal:
            self.publishers.finish()
            wait([process.sentinel for process in self.publishers.running], 0.2)

    def end_children(self) -> None:
        children = [*(child.process for child in self.workers), *self.publishers.running]
        for process in children:
            process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        for process in children:
            process.join(max(0, deadline - time.monotonic()))
            if process.is_alive() and process.pid:
                kill_family(process.pid)
                process.join()

    def _start(self, placement: Placement, follows_a_kill: bool = False) -> None:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        name, vitals = uuid.uuid4().hex, RawValue(Vitals)
        vitals.rest()
        job = _with_data_on_disk(self.job)
        fresh = not isinstance(job, TrainingJob)  # an objective's file may open anything as it is imported
        process = start_child(job.database, run_worker, job, placement, name, shared=(theirs, vitals), fresh=fresh)
        theirs.close()
        self.workers.append(_Child(placement, name, process, ours, Watch(process.pid or 0, vitals), follows_a_kill))

    def _hear_workers(self) -> None:
        for child in list(self.workers):
            status = child.process.exitcode  # first, so that a dead worker's last words are in the pipe
            with suppress(EOFError):
                while child.pipe.poll():
                    kind, text = child.pipe.recv()
                    if kind == FATAL:
                        raise LaunchError(text)
                    if kind == BUSY:
                        child.activity = text
                    else:
                        self._notice(text)
            if status is None:
                continue
            self.workers.remove(child)
            child.pipe.close()
            self.finished |= status == FINISHED
            if not self.finished:
                self._replace(child, status)

    def _replace(self, child: _Child, status: int) -> None:
        placement, vitals = child.placement, child.watch.vitals
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        killed = status == -signal.SIGKILL and not child.complaint
        # So is one that takes too much memory: in its first epoch, or else again and again within its first trial.
        early = (self.job.study_jobs[0].study.epochs or 0) if child.follows_a_kill else 1
        if killed and vitals.width > 1 and vitals.beats < early:
            placement = replace(placement, widest=vitals.width // 2)
            ending += f", as when memory runs out, so its packs shrink to {placement.widest}"
            with self._unless_down(), self.job.database.writing() as connection:
                for study_job in self.job.study_jobs:
                    deaths.acquit(connection, study_job.study, child.name)
        else:
            self.crashes += 1
        if self.crashes > CRASHES + CRASHES_FOR_EACH_WORKER * len(self.job.placements):
            if child.complaint:
                raise LaunchError(f"trial after trial has to be ended: {child.complaint}.")
            hint = " Signal 9 often means that memory ran out: try fewer --workers." if killed else ""
            raise LaunchError(f"workers keep dying with {ending}, and make no progress.{hint}")
        if not child.complaint:
            self.display.say(f"Worker {placement.index} ended with {ending}; starting another")
        self._start(placement, follows_a_kill=killed)

    def _watch_workers(self) -> None:
        for child in self.workers:
            child.watch.look()
            complaint = child.watch.complaint(
                self.job.limits.trial_timeout, self.epoch_seconds.get(child.watch.trial[0])
            )
            if complaint and not child.complaint and self._blame(child, complaint):
                child.complaint = complaint
                kill_family(child.process.pid or 0)

    def _study(self, id_: int) -> LaunchedStudy:
        return next(each.study for each in self.job.study_jobs if each.study.id == id_)

    def _blame(self, child: _Child, complaint: str) -> bool:
        """Says whether it still holds the trial. Whoever adopts it next sees the blame."""
        id_, number = child.watch.trial
        study = self._study(id_)
        with self._unless_down(), self.job.database.writing() as connection:
            if number in (held := deaths.held_by(connection, study, child.name)):
                blame = Deaths(deaths.GUILTY - 1, complaint) if len(held) == 1 else Deaths(deaths.SUSPECT - 1)
                deaths.write(connection, dict.fromkeys(held.values(), blame))
            # A worker that hangs with the interpreter's lock cannot renew its lease, and has lost the trial.
            return number in held or child.watch.silence > self.job.limits.lease_seconds
        return False

    @contextmanager
    def _unless_down(self) -> Iterator[None]:
        """Interruptible, since a server that hangs would otherwise keep Ctrl-C waiting."""
        with suppress(Unavailable, Stopped), self.stop.interruptible():
            yield

    def _notice(self, text: str) -> None:
        if text not in self.noticed:
            self.noticed.add(text)
            self.display.say(text)

    def _poll(self) -> None:
        with self._unless_down(), self.job.database.reading() as connection:
            self.progresses = {a.study.id: read_progress(connection, a.study) for a in self.job.study_jobs}
            for study in (each.study for each in self.job.study_jobs):
                if (seconds := counts.long_duration(connection, study)) is not None:
                    self.epoch_seconds[study.id] = seconds / (study.epochs or 1)
            self.display.show(list(self.progresses.values()), max(map(self._activity, self.workers), default=""))
        with suppress(Unavailable):
            self.job.database.flush()
        if (done := sum(progress.done for progress in self.progresses.values())) > self.furthest:
            self.crashes, self.furthest = 0, done

    def _activity(self, child: _Child) -> str:
        (study, number), silence = child.watch.trial, child.watch.silence
        if silence > max(NOTABLE_SILENCE, 3 * self.epoch_seconds.get(study, 0)):
            duration = timedelta(seconds=round(silence))
            trial = "the pack of trial" if child.watch.vitals.width > 1 else "trial"
            return f"{trial} {number} of {self._study(study).name} has reported nothing for {duration}"
        return child.activity
