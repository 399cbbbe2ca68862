"""What a worker does on any study: report results and claim trials, bear failures, and hand trials back."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass

from objectives.training.setup import Listener
from storage.history import Reader
from storage.leases import Worker
from storage.trial_queue import Claims, Results, TrialQueue
from storage.urls import masked
from study.planning.job import Job, Placement, StudyJob
from study.records.trials import Ending, Trial, TrialRecord
from study.workers.errors import LaunchError
from study.workers.stopping import Stop
from study.workers.watching import Vitals

REPORT_SECONDS, RETRY_SECONDS = 2.0, 5.0
# Failed trials in a row that end the launch: few while nothing has ever worked.
FAILURES_AT_FIRST, FAILURES_LATER = 3, 10
_LONGEST_TRACEBACK = 20_000


@dataclass(frozen=True)
class Context:
    """The worker's process, as its loops know it."""

    worker: Worker
    placement: Placement
    stop: Stop
    listener: Listener
    vitals: Vitals


def traceback_of(error: BaseException) -> str:
    return masked("".join(traceback.format_exception(error))[-_LONGEST_TRACEBACK:])


class Loop(ABC):
    def __init__(self, job: Job, study_job: StudyJob, context: Context, reader: Reader[TrialRecord]) -> None:
        self.database, self.limits, self.schedule = job.database, job.limits, study_job.schedule
        self.queue = TrialQueue(job.database, study_job.study, context.worker, job.limits.lease_seconds, reader)
        self.stop, self.listener, self.vitals = context.stop, context.listener, context.vitals
        self.notice = context.listener.notice
        self.results: Results[TrialRecord] = Results()
        self._failures, self._allowed_failures = 0, FAILURES_AT_FIRST

    @abstractmethod
    def work(self) -> None:
        """Run trials until the study has nothing more for this worker, for now."""

    @abstractmethod
    def hand_back(self) -> None:
        """Store what has finished, keep what can be kept of the rest, and give up the leases."""

    @abstractmethod
    def make_room(self) -> None:
        """The worker turns to another study."""

    @abstractmethod
    def _report_and_claim(self) -> bool:
        """Says whether there is room for more."""

    def has_work(self) -> bool:
        return self.patiently(lambda: self.queue.has_work(self.schedule)) and not self.is_done()

    def is_done(self) -> bool:
        return self.schedule.is_done(self.queue.history)

    def patiently[T](self, action: Callable[[], T]) -> T:
        def attempt() -> T:
            self.stop.check()
            return action()

        return self.database.patiently(attempt, self.notice)

    def store_endings(self) -> None:
        if self.results.endings:
            self._send_results((), 0)

    def _exchange(self) -> None:
        has_room = self._report_and_claim()
        with self.stop.interruptible():
            more_on_offer = self.schedule.learn(self.queue.history)
        if more_on_offer and has_room:
            self._report_and_claim()

    def _send_results(self, held: Collection[int], wanted: int) -> Claims[TrialRecord]:
        claims = self.queue.exchange(self.results, held, wanted, self.schedule)
        self.results = Results()
        for trial in claims.failed:
            self.notice(f"Trial {trial.number} of {self.queue.study.name} failed: {trial.record.error}")
        return claims

    def _succeeded(self) -> None:
        self._failures, self._allowed_failures = 0, FAILURES_LATER

    def _failed(self, trial: Trial, cause: str, trace: str | None = None) -> None:
        self.results.endings[trial.number] = Ending("FAIL", None, TrialRecord(error=masked(cause), traceback=trace))
        self._failures += not trial.record.rerun  # those are given up by themselves
        if self._failures >= self._allowed_failures:
            raise LaunchError(
                f"{self._failures} trials in a row failed ({cause}). They do not count, and `status` has the details."
            )
        self.notice(f"A trial failed ({cause}). Another takes its place.")
