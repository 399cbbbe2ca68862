"""Connections, transactions and locks, alike on SQLite and PostgreSQL."""

import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from storage.errors import BadStorage, StorageError, Unavailable
from storage.urls import shown

if TYPE_CHECKING:
    import optuna


PATIENCE_SECONDS = 900
_LOCK_SPACE = 0x53474453  # keeps our advisory locks apart from other programs'
# A server that turns a connection away gives no SQLSTATE through libpq, only words.
_REFUSALS = ("authentication failed", "does not exist", "no password supplied", "pg_hba.conf", "permission denied")
_PASSING_STATES = ("08", "40", "57", "53300", "55P03", "25P03")
_POSTGRES_OPTIONS = {
    "connect_timeout": 5,
    "prepare_threshold": None,  # PgBouncer gives each transaction another connection
    # Without these, a server whose machine has died is waited for for hours.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


class Database:
    def __init__(self, url: sa.URL, idle_seconds: float = 60) -> None:
        """PostgreSQL ends a transaction that has been idle for `idle_seconds`, so a frozen worker blocks nobody."""
        self.url, self.idle_seconds = url, idle_seconds
        self.is_sqlite = url.drivername == "sqlite"
        self.last_outage = -float("inf")
        # SQLite's wait cannot be interrupted, so it is short, and repeated by `patiently`.
        self.engine = self._engine(sqlite_wait=3)

    def _engine(self, sqlite_wait: float) -> sa.Engine:
        if self.is_sqlite:
            url = self.url
            if self._is_frozen():
                url = url.set(database=self.path.as_uri(), query={"uri": "true", "immutable": "1"})
            return sa.create_engine(url, connect_args={"timeout": sqlite_wait}, hide_parameters=True)
        from storage.stalling import ImpatientConnection

        options = {key: value for key, value in _POSTGRES_OPTIONS.items() if key not in self.url.query}
        engine = sa.create_engine(self.url, connect_args=options, pool_pre_ping=True, hide_parameters=True)

        @sa.event.listens_for(engine, "do_connect")
        def connect(dialect: object, record: object, arguments: list[Any], keywords: dict[str, Any]) -> Any:
            return ImpatientConnection.connect(*arguments, **keywords)

        return engine

    def _is_frozen(self) -> bool:
        """In a read-only folder SQLite cannot make the index of its log. With no log, nobody is writing."""
        path, log = self.path, Path(f"{self.path}-wal")
        in_use = Path(f"{path}-shm").exists() or (log.exists() and log.stat().st_size > 0)
        return path.is_file() and not os.access(path.parent, os.W_OK) and not in_use

    def __reduce__(self) -> tuple[Any, ...]:
        return Database, (self.url, self.idle_seconds)

    def __str__(self) -> str:
        return shown(self.url)

    @property
    def path(self) -> Path:
        return Path(str(self.url.database))

    def close(self) -> None:
        """Needed before a fork. The next use connects again."""
        self.engine.dispose()

    def for_optuna(self, create: bool = False) -> "optuna.storages.RDBStorage":
        import optuna

        engine = self._engine(sqlite_wait=60)
        # Optuna treats its URL as a format string, and can log it; so it gets our connections and a bare URL.
        return optuna.storages.RDBStorage(
            f"{self.url.drivername}://", {"pool": engine.pool}, skip_table_creation=not create
        )

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A consistent view, which blocks nobody."""
        with self.translating_errors(), self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self, lock: str | None = None) -> Iterator[sa.Connection]:
        """A transaction. Those with the same `lock` run one at a time, as all do on SQLite."""
        with self.translating_errors(), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                limits = {"idle_in_transaction_session_timeout": round(1000 * self.idle_seconds), "lock_timeout": 3000}
                calls = [sa.func.set_config(name, str(value), True) for name, value in limits.items()]
                connection.execute(sa.select(*calls, *([sa.func.pg_advisory_xact_lock(_key(lock))] if lock else [])))
            yield connection

    def allow_silence(self, connection: sa.Connection) -> None:
        """For a connection whose statements may take minutes. It is closed afterwards."""
        if not self.is_sqlite:
            driver: Any = connection.connection.driver_connection
            driver.stall_seconds = PATIENCE_SECONDS
            connection.detach()

    def compact(self) -> None:
        """Frees the space of deleted rows."""
        with self.translating_errors(), self.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            self.allow_silence(connection)
            for statement in ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)") if self.is_sqlite else ("VACUUM",):
                connection.exec_driver_sql(statement)

    def flush(self) -> None:
        """Moves SQLite's log into the database's own file, which is all that people copy. It waits for nobody."""
        if self.is_sqlite:
            with self.translating_errors(), self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")

    def now(self, connection: sa.Connection) -> float:
        """Seconds on the one clock that all workers share."""
        if self.is_sqlite:
            return time.time()
        return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())

    def patiently[T](
        self, action: Callable[[], T], notice: Callable[[str], None], seconds: float = PATIENCE_SECONDS
    ) -> T:
        """Repeat `action` while the database is unavailable, and say so once."""
        import tenacity

        told = False

        def waiting(attempt: tenacity.RetryCallState) -> None:
            nonlocal told
            if not told and attempt.outcome and (attempt.seconds_since_start or 0) >= (20 if self.is_sqlite else 0):
                told = True
                notice(f"{attempt.outcome.exception()}. Trying again for up to {seconds:.0f} s.")

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            # SQLite has no queue for its lock, so whoever pauses long loses to every newcomer.
            wait=tenacity.wait_random_exponential(0.1, max=0.02 if self.is_sqlite else 2),
            stop=tenacity.stop_after_delay(seconds),
            before_sleep=waiting,
            reraise=True,
        )(self.translating_errors()(action))

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Optuna wraps some of the driver's errors in its own.
            cause = error if isinstance(error, DBAPIError) else error.__cause__
            if not isinstance(cause, DBAPIError):
                raise
            translated = self._translate(cause)
            if isinstance(translated, Unavailable):
                self.last_outage = time.monotonic()
            raise translated from None

    def _translate(self, error: DBAPIError) -> StorageError:
        cause = " ".join(str(error.orig).splitlines()[0].rpartition("failed: ")[2].split())
        code = getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", None) or ""
        if code in ("SQLITE_FULL", "53100") or code.startswith("SQLITE_IOERR"):
            advice = "Finished trials are safe: free some space and launch again."
            return StorageError(f"cannot write to {self}: its disk is full or failing ({cause}). {advice}")
        lost = not code and not self.is_sqlite and isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
        refused = lost and any(words in str(error.orig) for words in _REFUSALS)
        if refused or code.startswith(("SQLITE_CANTOPEN", "SQLITE_NOTADB", "SQLITE_READONLY", "42501")):
            return BadStorage(f"cannot use {self}: {cause}")
        if lost or code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL", *_PASSING_STATES)):
            return Unavailable(f"{self} is unavailable: {cause}")
        return StorageError(f"{self} failed: {cause}")


def _key(name: str) -> int:
    return _LOCK_SPACE << 32 | zlib.crc32(name.encode())
