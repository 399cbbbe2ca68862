"""Ctrl-C, SIGTERM and the launcher's death, turned into a stop at a safe point."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

SIGNALS = (signal.SIGINT, signal.SIGTERM)
GRACE_SECONDS = 7.5


class Stopped(BaseException):
    """Not an Exception, so that nothing on its way takes it for a failure."""


class Stop:
    """A signal interrupts only what is marked `interruptible`. Anywhere else it is remembered."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._interruptible = False

    @contextmanager
    def listening(self, numbers: Sequence[int] = SIGNALS) -> Iterator[None]:
        before = [signal.signal(number, self._receive) for number in numbers]
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        try:
            yield
        finally:
            for number, handler in zip(numbers, before, strict=True):
                signal.signal(number, handler)

    def _receive(self, number: int, _: object) -> None:
        self.signal = self.signal or number
        if self._interruptible:
            self._interruptible = False
            raise Stopped

    def check(self) -> None:
        if self.signal:
            raise Stopped

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        self._interruptible = True
        try:
            self.check()
            yield
        finally:
            self._interruptible = False


@contextmanager
def signals_held() -> Iterator[None]:
    """A child started here gets its signals only once it is `listening`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)


def end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        # Not the parent's sentinel: forked siblings hold that open.
        with suppress(psutil.NoSuchProcess):
            launcher = psutil.Process(parent.pid)
            while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        kill_family(os.getpid())

    threading.Thread(target=watch, daemon=True).start()


def kill_family(pid: int, spare_parent: bool = False) -> None:
    """Kill a process of ours and whatever it started, such as a compiler."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in parent.children(recursive=True) + ([] if spare_parent else [parent]):
            with suppress(psutil.NoSuchProcess):
                process.kill()
