"""One worker's dealings with one study: it reports and claims trials in a single locked transaction.

Every method may be repeated after a lost reply, and none writes to a trial that the worker no longer holds.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

import sqlalchemy as sa

from storage import blobs, deaths, leases, studies, trials
from storage.database import Database
from storage.history import Reader, Row, read_states
from storage.leases import Worker
from storage.studies import StoredStudy
from storage.trials import UNFINISHED, Attributed, Ending, Trial

STALE_SECONDS = 0.5  # after which others' trials are read before the lock is taken


class TrialSource[R: Attributed](Protocol):
    """Decides which trials are to exist."""

    def owns(self, trial: Trial[R]) -> bool:
        """Whether this is one of its trials, which a worker may then adopt."""

    def enqueued(self, history: Sequence[Trial[R]]) -> list[Trial[R]]:
        """Those that users have enqueued and that may start now."""

    def fill(self, enqueued: Trial[R]) -> Trial[R]:
        """With its parameters and its record: RUNNING, or FAIL if it cannot run."""

    def room(self, history: Sequence[Trial[R]]) -> int:
        """How many new trials may start now."""

    def propose(self, history: Sequence[Trial[R]], count: int) -> list[Trial[R]]:
        """Up to `count` trials, numbered on from the history. The study's lock is held, so this must be quick."""


@dataclass
class Results[R: Attributed]:
    """What a worker has to tell, by trial number."""

    points: dict[int, dict[int, float]] = field(default_factory=dict)  # for a trial that ends, its whole curve
    endings: dict[int, Ending[R]] = field(default_factory=dict)
    weights: dict[int, bytes] = field(default_factory=dict)  # stored only if the trial is the best
    final_weights: dict[int, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Claims[R: Attributed]:
    new: list[Trial[R]]
    adopted: list[Trial[R]]  # begun before, so perhaps with a checkpoint
    lost: set[int]  # held trials that others have taken over
    failed: list[Trial[R]]  # given up, since their workers kept dying


class TrialQueue[R: Attributed]:
    def __init__(
        self, database: Database, study: StoredStudy, worker: Worker, lease_seconds: float, reader: Reader[R]
    ) -> None:
        self.reader = reader
        self.database, self.study, self.worker, self.lease_seconds = database, study, worker, lease_seconds
        self.history: list[Trial[R]] = []  # every trial, by number, as last seen
        self._alone: int | None = None  # a suspect, beside which this worker takes no other trial
        self._settled = 0  # the trials below this number are finished, and are not read again
        self._refreshed = -STALE_SECONDS

    def has_work(self, source: TrialSource[R]) -> bool:
        """A look that takes no lock."""
        with self.database.reading() as connection:
            holders = self._refresh(connection)
            fresh = source.enqueued(self.history) or source.room(self.history)
            return bool(fresh or self._orphans(connection, source, holders, held=()))

    def exchange(self, results: Results[R], held: Collection[int], wanted: int, source: TrialSource[R]) -> Claims[R]:
        """Store the results, and claim up to `wanted` trials. `held` are the trials still being trained."""
        with self._locked() as (connection, holders):
            mine = {number for number, worker in holders.items() if worker == self.worker.worker}
            # The history takes in these changes only once they are committed.
            history = list(self.history)
            self._store(connection, results, mine, history, source)
            wanted = 0 if self._alone in held else wanted
            orphans = self._orphans(connection, source, holders, {*held, *results.endings}) if wanted else []
            adopted, failed = self._adopt(connection, orphans, holders, history, wanted, has_others=bool(held))
            if adopted and adopted[0].number == self._alone:
                wanted = 1
            asked = self._start_enqueued(connection, source, history, wanted - len(adopted))
            count = min(wanted - len(adopted) - len(asked), source.room(history)) if wanted else 0
            if proposed := source.propose(history, count) if count else []:
                trials.create(connection, self.study, proposed)
            new = asked + proposed
            trials.describe(connection, new)
            if adopted or new:
                leases.grant(connection, self.study, [trial.number for trial in adopted + new], self.worker)
                leases.renew(self.database, connection, self.worker, self.lease_seconds)
        self.history = history + proposed
        return Claims(new, adopted, set(held) - mine, failed)

    def _adopt(
        self,
        connection: sa.Connection,
        orphans: list[Trial[R]],
        holders: dict[int, str],
        history: list[Trial[R]],
        wanted: int,
        has_others: bool,
    ) -> tuple[list[Trial[R]], list[Trial[R]]]:
        """Those to go on with, and those that have been given up."""
        if not orphans:
            return [], []
        died = deaths.read(connection, [trial.id for trial in orphans])
        for trial in orphans:
            if holders.get(trial.number, self.worker.worker) != self.worker.worker:
                died[trial.id] = replace(died[trial.id], count=died[trial.id].count + 1)
        guilty = [trial for trial in orphans if died[trial.id].count >= deaths.GUILTY]
        suspects = [trial for trial in orphans if deaths.SUSPECT <= died[trial.id].count < deaths.GUILTY]
        taken = [trial for trial in orphans if died[trial.id].count < deaths.SUSPECT][:wanted]
        if suspects and not has_others:
            taken, self._alone = suspects[:1], suspects[0].number
        leases.release(connection, self.study, [trial.number for trial in taken + guilty])
        deaths.write(connection, {trial.id: died[trial.id] for trial in taken if died[trial.id].count})
        trials.restart(connection, [trial.id for trial in taken])
        endings = {t.id: Ending("FAIL", None, self.reader.make_record({"error": died[t.id].cause})) for t in guilty}
        trials.finish(connection, endings)
        blobs.delete(connection, self.study, blobs.CHECKPOINT, [trial.number for trial in guilty])
        # Read afresh, since an objective stores its parameters as it goes.
        rows = [Row(t.id, t.number, "FAIL" if t.id in endings else "RUNNING") for t in taken + guilty]
        for trial in self.reader.read(connection, rows):
            history[trial.number] = trial
        return [history[t.number] for t in taken], [history[t.number] for t in guilty]

    @contextmanager
    def holding(self, number: int) -> Iterator[sa.Connection | None]:
        """A transaction in which to write to one trial, without the study's lock; None if the trial has been lost."""
        with self.database.writing() as connection:
            yield connection if leases.pin(connection, self.study, number, self.worker) else None

    def save_checkpoint(self, number: int, content: bytes) -> None:
        with self.holding(number) as connection:  # a large model takes seconds, which other workers need not wait for
            if connection:
                blobs.write(connection, self.study, blobs.CHECKPOINT, number, content)
                deaths.forget(connection, [self.history[number].id])

    def load_checkpoint(self, number: int) -> bytes | None:
        with self.database.reading() as connection:
            return blobs.read(connection, self.study, blobs.CHECKPOINT, number)

    def hand_back(self) -> None:
        """Leave this worker's trials WAITING for whoever asks next."""
        with self._locked() as (connection, holders):
            mine = [n for n, worker in holders.items() if worker == self.worker.worker]
            leases.release(connection, self.study, mine)
            trials.set_state(
                connection, [self.history[n].id for n in mine if self.history[n].state in UNFINISHED], "WAITING"
            )

    @contextmanager
    def _locked(self) -> Iterator[tuple[sa.Connection, dict[int, str]]]:
        if time.monotonic() - self._refreshed >= STALE_SECONDS:
            with self.database.reading() as connection:
                self._refresh(connection)
        with self.database.writing(lock=self.study.uid) as connection:
            studies.hold_against_stock_tools(connection, self.study)
            yield connection, self._refresh(connection)

    def _start_enqueued(
        self, connection: sa.Connection, source: TrialSource[R], history: list[Trial[R]], wanted: int
    ) -> list[Trial[R]]:
        started: list[Trial[R]] = []
        while len(started) < wanted and (waiting := source.enqueued(history)):
            trial = history[waiting[0].number] = source.fill(waiting[0])
            trials.start(connection, [trial.id])
            if trial.state == "FAIL":
                trials.finish(connection, {trial.id: Ending("FAIL", None, trial.record)})
            else:
                started.append(trial)
        return started

    def _refresh(self, connection: sa.Connection) -> dict[int, str]:
        """Returns the holder of each trial that has one."""
        studies.check_exists(connection, self.study)
        seen = read_states(connection, self.study, self._settled)
        known = self.history
        # One that was enqueued may have been started and handed back since.
        changed = [
            t for t in seen if t.number >= len(known) or known[t.number].state != t.state or t.state == "WAITING"
        ]
        for trial in self.reader.read(connection, changed):
            known[trial.number : trial.number + 1] = [trial]
        self._settled = next((t.number for t in seen if t.state in UNFINISHED), len(known))
        holders = leases.holders(connection, self.study)
        for trial in known[self._settled :]:
            trial.elsewhere = trial.state == "RUNNING" and trial.number not in holders
        self._refreshed = time.monotonic()
        return holders

    def _orphans(
        self, connection: sa.Connection, source: TrialSource[R], holders: dict[int, str], held: Collection[int]
    ) -> list[Trial[R]]:
        waiting = [
            trial
            for trial in self.history[self._settled :]
            if trial.state in UNFINISHED and source.owns(trial) and not trial.elsewhere and trial.number not in held
        ]
        if not waiting:
            return []
        # Our own lease on a trial that we are not training is from a claim whose reply was lost.
        others = {w.worker for w in leases.live_workers(self.database, connection, self.lease_seconds)}
        others.discard(self.worker.worker)
        return [trial for trial in waiting if holders.get(trial.number) not in others]

    def _store(
        self,
        connection: sa.Connection,
        results: Results[R],
        mine: set[int],
        history: list[Trial[R]],
        source: TrialSource[R],
    ) -> None:
        # A stock tool may have ended a trial under us.
        gone = {number for number in mine if history[number].state not in UNFINISHED}
        mine -= gone
        trials.report(connection, {history[n].id: points for n, points in results.points.items() if n in mine})
        endings = {number: ending for number, ending in results.endings.items() if number in mine}
        if not (endings or gone):
            return
        trials.finish(connection, {history[number].id: ending for number, ending in endings.items()})
        leases.release(connection, self.study, [*endings, *gone])
        blobs.delete(connection, self.study, blobs.CHECKPOINT, [*endings, *gone])
        for number, ending in endings.items():
            if number in results.final_weights:
                blobs.write(connection, self.study, blobs.FINAL_WEIGHTS, number, results.final_weights[number])
            curve = results.points.get(number, {})
            attributes = history[number].record.attributes() | ending.record.attributes()
            record = self.reader.record_from(attributes)
            history[number] = replace(
                history[number], state=ending.state, value=ending.value, curve=curve, record=record
            )
        sign = 1 if self.study.minimize else -1
        trained = (t for t in history if t.state == "COMPLETE" and source.owns(t))
        complete = [(sign * t.value, t.number) for t in trained if t.value is not None]
        if complete and (winner := min(complete)[1]) in endings:
            blobs.delete(connection, self.study, blobs.WEIGHTS, blobs.numbers(connection, self.study, blobs.WEIGHTS))
            if winner in results.weights:
                blobs.write(connection, self.study, blobs.WEIGHTS, winner, results.weights[winner])
