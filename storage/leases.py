"""Which worker holds which trial. A worker's leases all last as long as its one heartbeat."""

import socket
import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import psutil
import sqlalchemy as sa

from storage import tables as t
from storage.database import Database
from storage.studies import StoredStudy


@cache
def this_machine() -> tuple[str, str]:
    """(the running kernel, the space in which process ids have meaning): containers share the first only."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip(), str(Path("/proc/self/ns/pid").readlink())
    return socket.gethostname(), ""


@dataclass(frozen=True)
class Worker:
    worker: str
    host: str
    boot: str
    namespace: str
    pid: int
    born: float
    device: str
    studies: list[str]

    @classmethod
    def this_process(cls, device: str, studies: list[str], name: str = "") -> "Worker":
        me = psutil.Process()
        return cls(
            name or uuid.uuid4().hex, socket.gethostname(), *this_machine(), me.pid, me.create_time(), device, studies
        )

    def plainly_gone(self) -> bool:
        if (self.boot, self.namespace) != this_machine():
            return False
        try:
            process = psutil.Process(self.pid)
            return process.status() == psutil.STATUS_ZOMBIE or abs(process.create_time() - self.born) > 5
        except psutil.NoSuchProcess:
            return True
        except psutil.AccessDenied:
            return False


def renew(database: Database, connection: sa.Connection, worker: Worker, seconds: float, silent: float = 0) -> None:
    """`silent` is the time since its trials last made progress."""
    changes = {"expires": database.now(connection) + seconds, "silent": silent}
    if not connection.execute(sa.update(t.workers).where(t.workers.c.worker == worker.worker), changes).rowcount:
        connection.execute(sa.insert(t.workers), asdict(worker) | changes)


def silences(connection: sa.Connection) -> dict[str, float]:
    """By worker, as at its last heartbeat."""
    return {
        row.worker: row.silent or 0 for row in connection.execute(sa.select(t.workers.c.worker, t.workers.c.silent))
    }


def live_workers(database: Database, connection: sa.Connection, grace: float = 0) -> list[Worker]:
    """After an outage nobody could renew, so for `grace` seconds after one no lease counts as expired."""
    lenient = time.monotonic() - database.last_outage < grace
    query = sa.select(*(column for column in t.workers.c if column.name not in ("expires", "silent")))
    rows = connection.execute(query if lenient else query.where(t.workers.c.expires > database.now(connection)))
    return [worker for row in rows if not (worker := Worker(**row._asdict())).plainly_gone()]


def retire(database: Database, connection: sa.Connection, worker: Worker) -> None:
    """Remove this worker, and any that have been dead for a day."""
    c = t.workers.c
    connection.execute(
        sa.delete(t.workers).where((c.worker == worker.worker) | (c.expires < database.now(connection) - 86_400))
    )


_HOLDERS = sa.select(t.leases.c.number, t.leases.c.worker).where(t.leases.c.study == sa.bindparam("uid"))


def holders(connection: sa.Connection, study: StoredStudy) -> dict[int, str]:
    return {row.number: row.worker for row in connection.execute(_HOLDERS, {"uid": study.uid})}


def pin(connection: sa.Connection, study: StoredStudy, number: int, worker: Worker) -> bool:
    """Whether the worker holds the trial. If so, nobody can take it before this transaction ends."""
    query = _HOLDERS.where(t.leases.c.number == number, t.leases.c.worker == worker.worker).with_for_update()
    return connection.execute(query, {"uid": study.uid}).first() is not None


def grant(connection: sa.Connection, study: StoredStudy, numbers: Collection[int], worker: Worker) -> None:
    connection.execute(
        sa.insert(t.leases), [{"study": study.uid, "number": n, "worker": worker.worker} for n in numbers]
    )


def release(connection: sa.Connection, study: StoredStudy, numbers: Collection[int]) -> None:
    connection.execute(sa.delete(t.leases).where(t.leases.c.study == study.uid, t.leases.c.number.in_(numbers)))
