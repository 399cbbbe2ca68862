"""`--timeout`, as a signal, so that it ends any wait."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from study.cli.terminal import say
from study.config.settings import Settings

GO_ON = "Unfinished trials keep their checkpoints: run the same command to go on."
_LONGEST = 1e9  # seconds, that a timer can hold


class OutOfTime(BaseException):
    """Not an Exception, so that nothing on its way takes it for a failure."""


def _expire(*_: object) -> None:
    raise OutOfTime


@contextmanager
def time_limit(settings: Settings) -> Iterator[None]:
    """It runs from the start of the process, as a cluster's does."""
    if not settings.timeout:
        yield
        return
    before = signal.signal(signal.SIGALRM, _expire)
    left = settings.timeout - (time.time() - psutil.Process().create_time())
    try:
        signal.setitimer(signal.ITIMER_REAL, min(max(left, 1e-3), _LONGEST))
        yield
    except OutOfTime:
        say(f"Out of time. {GO_ON}")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
