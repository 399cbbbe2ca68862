"""A PostgreSQL connection that gives up on a server that has stalled with the connection open."""

import logging
import time
from collections.abc import Generator
from typing import Any

import psycopg
from psycopg import waiting

STALL_SECONDS = 15.0  # well above the wait for a lock, which the server itself ends
logging.getLogger("psycopg").setLevel(logging.ERROR)  # it warns as it tidies up after a fault that we report


class ImpatientConnection(psycopg.Connection):
    stall_seconds = STALL_SECONDS

    def wait(self, gen: Any, *_: Any, **__: Any) -> Any:
        """Not psycopg's own, which answers Ctrl-C by waiting for the server twice more."""
        try:
            return waiting.wait(self._watched(gen), self.pgconn.socket, interval=0.1)
        except BaseException as error:
            # Unless the server has answered, rolling back would wait for it again.
            if not (isinstance(error, psycopg.Error) and error.sqlstate):
                self.pgconn.finish()
            raise

    def _watched(self, gen: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg wakes this ten times a second, so time spent suspended does not count."""
        silence = 0.0
        try:
            wanted = next(gen)
            while silence < self.stall_seconds:
                began = time.monotonic()
                ready = yield wanted
                silence = 0 if ready else silence + min(time.monotonic() - began, 1)
                wanted = gen.send(ready)
        except StopIteration as end:
            return end.value
        raise psycopg.OperationalError(f"the server has not answered for {self.stall_seconds:.0f} s")
