"""Tells a trial that hangs, or has passed its time limit, from one that is only slow."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

LEAST_SILENCE = 60.0  # seconds
SILENT_EPOCHS = 10  # of the study's own
WHILE_COMPUTING = 10  # times as long: a compilation or a slow machine uses the processor, and a deadlock does not
_IDLE = 0.02  # of a core
_LONGEST_LOOK = 1.0  # seconds. A longer gap between looks is a suspension, and is not the trial's time
_AT_REST = -1


class Vitals(ctypes.Structure):
    """In memory that a worker shares with the launcher, since a worker that hangs can send nothing."""

    _fields_ = (
        ("beats", ctypes.c_int64),  # epochs or reports so far
        ("study", ctypes.c_int64),  # its id, while the user's code runs
        ("youngest", ctypes.c_int64),  # the number of the trial that it took last
        ("width", ctypes.c_int64),
        ("silent", ctypes.c_double),  # the launcher's count of seconds, for the worker's heartbeat
    )

    @contextmanager
    def watched(self, study: int, youngest: int) -> Iterator[None]:
        self.youngest, self.study = youngest, study
        try:
            yield
        finally:
            self.rest()
            self.beats += 1

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """Waiting for the database is not hanging."""
        study, self.study = self.study, _AT_REST
        try:
            yield
        finally:
            self.study = study

    def rest(self) -> None:
        self.study = _AT_REST


class Watch:
    def __init__(self, pid: int, vitals: Vitals) -> None:
        self.vitals, self._pid = vitals, pid
        self.trial = _AT_REST, _AT_REST  # the study's id, and the number
        self.age = self.silence = self._idleness = 0.0
        self._beats, self._looked, self._processor = 0, time.monotonic(), 0.0

    def look(self) -> None:
        vitals, now = self.vitals, time.monotonic()
        step, self._looked = min(now - self._looked, _LONGEST_LOOK), now
        study, youngest, beats = vitals.study, vitals.youngest, vitals.beats
        if study != _AT_REST and (study, youngest) != self.trial:
            self.trial, self.age = (study, youngest), 0.0
        if beats != self._beats:
            self._beats, self.silence, self._idleness = beats, 0.0, 0.0
            self.age += step
        elif study != _AT_REST and (computing := self._is_computing(step)) is not None:
            self.age, self.silence = self.age + step, self.silence + step
            self._idleness += step / (WHILE_COMPUTING if computing else 1)
        vitals.silent = self.silence

    def _is_computing(self, step: float) -> bool | None:
        """None while it is suspended."""
        with suppress(psutil.Error):
            if (process := psutil.Process(self._pid)).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                return None
            if self.silence < _LONGEST_LOOK:  # listing its children is not free
                return True
            used = sum(sum(one.cpu_times()[:4]) for one in (process, *process.children(recursive=True)))
            before, self._processor = self._processor, used
            return abs(used - before) > _IDLE * step + 0.011  # the clock's tick
        return True

    def complaint(self, timeout: float | None, epoch_seconds: float | None) -> str | None:
        """Why its trial must end, if so. With no timeout, nothing is too long until the study has finished a trial."""
        if self.vitals.study == _AT_REST:
            return None
        if timeout:
            # A pack that still ends epochs ends its own trials.
            return over_time(timeout) if (self.silence if self.vitals.width > 1 else self.age) > timeout else None
        if epoch_seconds is not None and self._idleness > max(LEAST_SILENCE, SILENT_EPOCHS * epoch_seconds):
            return f"it made no progress for {self.silence:.0f} s. If that is normal, give --trial-timeout"
        return None


def over_time(timeout: float) -> str:
    return f"it passed --trial-timeout ({timeout:g} s)"
