"""The launcher's watch: it starts workers, replaces those that crash, shows progress, and leaves none behind."""

import gc
import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from objectives import cache
from objectives.data import Data
from objectives.data.splits import fingerprint
from storage.errors import Unavailable
from study.catalogue import is_search
from study.errors import LaunchError
from study.standing import Standing, read_standing
from study.terminal import ProgressDisplay, say
from study.workers.children import can_fork, start_child
from study.workers.job import Assignment, Job, Seat
from study.workers.publisher import run_publisher
from study.workers.stopping import GRACE_SECONDS, Stop, Stopped, kill_family
from study.workers.worker import FATAL, FINISHED, run_worker

POLL_SECONDS = 1.0
PUBLISH_SECONDS = 30.0
CRASHES_FOR_EACH_WORKER = 4  # with no progress between them


def supervise(job: Job, deadline: float) -> bool:
    """Run the job, and say whether it finished before `deadline` on the monotonic clock."""
    stop = Stop()
    with stop.listening():
        watch = _Watch(job if can_fork() or not job.seats else _with_data_on_disk(job), stop)
        try:
            finished = watch.until(lambda: bool(stop.signal) or time.monotonic() > deadline)
        finally:
            watch.end_children()
    if not finished:
        cause = "Interrupted" if stop.signal else "Out of time"
        say(f"{cause}. Unfinished trials keep their checkpoints: run the same command to go on.")
    if stop.signal:
        raise SystemExit(128 + stop.signal)
    return finished


def _with_data_on_disk(job: Job) -> Job:
    data = job.data
    assert isinstance(data, Data)
    name = cache.digest(data.fingerprint, data.shape, data.mean is None, data.test and fingerprint(data.test))
    return replace(job, data=cache.made_once(cache.folder("splits") / f"{name}.pt", data.save))


class _Watch:
    def __init__(self, job: Job, stop: Stop) -> None:
        self.job, self.stop = job, stop
        self.workers: dict[Seat, tuple[BaseProcess, Connection]] = {}
        self.publishers: dict[int, BaseProcess] = {}
        self.to_publish = [a for a in job.assignments if is_search(a.study)]
        self.standings: dict[int, Standing] = {}
        self.noticed: set[str] = set()
        self.crashes, self.furthest = 0, 0.0
        self.finished = not job.seats

    def until(self, should_stop: Callable[[], bool]) -> bool:
        gc.freeze()  # so that forked workers keep sharing the launcher's pages
        for seat in self.job.seats:
            self._start(seat)
        next_poll, next_figures = 0.0, time.monotonic() + PUBLISH_SECONDS
        with ProgressDisplay([(a.study, a.agenda.n_trials) for a in self.job.assignments]) as display:
            while not self.finished:
                wait([handle for process, pipe in self.workers.values() for handle in (process.sentinel, pipe)], 0.2)
                if should_stop():
                    return False
                self._hear_workers()
                if time.monotonic() >= next_poll or self.finished:
                    next_poll = time.monotonic() + POLL_SECONDS
                    self._poll(display)
                    self._publish_finished()
                if time.monotonic() >= next_figures and not self.finished:
                    next_figures = time.monotonic() + 2 * PUBLISH_SECONDS
                    for assignment in self.to_publish:
                        self._publish(assignment, final=False)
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

    def _start(self, seat: Seat) -> None:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        self.workers[seat] = start_child(self.job.database, run_worker, self.job, seat, pipe=theirs), ours
        theirs.close()

    def _hear_workers(self) -> None:
        for seat, (process, pipe) in list(self.workers.items()):
            status = process.exitcode  # first, so that a dead worker's last words are in the pipe
            with suppress(EOFError):
                while pipe.poll():
                    kind, text = pipe.recv()
                    if kind == FATAL:
                        raise LaunchError(text)
                    self._notice(text)
            if status is None:
                continue
            del self.workers[seat]
            pipe.close()
            self.finished |= status == FINISHED
            if not self.finished:
                self._replace(seat, f"signal {-status}" if status < 0 else f"status {status}")

    def _replace(self, seat: Seat, ending: str) -> None:
        self.crashes += 1
        if self.crashes > CRASHES_FOR_EACH_WORKER * len(self.job.seats):
            hint = " Signal 9 often means that memory ran out: try fewer --workers." if ending == "signal 9" else ""
            raise LaunchError(f"workers keep dying with {ending}, and make no progress.{hint}")
        say(f"Worker {seat.index} ended with {ending}; starting another")
        self._start(seat)

    def _notice(self, text: str) -> None:
        if text not in self.noticed:
            self.noticed.add(text)
            say(text)

    def _poll(self, display: ProgressDisplay) -> None:
        # Interruptible, since a server that hangs would otherwise keep Ctrl-C waiting.
        with suppress(Unavailable, Stopped), self.stop.interruptible(), self.job.database.reading() as connection:
            self.standings = {a.study.id: read_standing(connection, a.study) for a in self.job.assignments}
            display.show(list(self.standings.values()))
        if (progress := sum(standing.progress for standing in self.standings.values())) > self.furthest:
            self.crashes, self.furthest = 0, progress

    def _publishing(self) -> list[BaseProcess]:
        return [process for process in self.publishers.values() if process.is_alive()]

    def _publish_finished(self) -> None:
        for assignment in list(self.to_publish):
            standing = self.standings.get(assignment.study.id)
            complete = self.finished or (standing and standing.finished >= assignment.agenda.n_trials)
            if complete and self._publish(assignment, final=True):
                self.to_publish.remove(assignment)

    def _publish(self, assignment: Assignment, final: bool) -> bool:
        study, database = assignment.study, self.job.database
        if self.publishers.get(study.id) in self._publishing():
            return False
        self.publishers[study.id] = start_child(database, run_publisher, database, study, assignment.prune, final)
        return True
