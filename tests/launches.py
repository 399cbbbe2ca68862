"""Launches as real processes, and what they leave in the database."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import optuna
import psutil
import sqlalchemy as sa

from storage import tables
from storage.database import Database
from storage.errors import StorageError
from storage.urls import parse_url

ROOT = Path(__file__).parent.parent
USER_CODE = Path(__file__).parent / "user_code.py"
SET_BY_TORCH = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")  # in this process, once any test has compiled


class Launch:
    def __init__(self, url, words, log, environment=None, module="study.launch", **options):
        self.url, self.log = url, log
        inherited = {name: value for name, value in os.environ.items() if name not in SET_BY_TORCH}
        environment = inherited | {"STUDY_STORAGE": url, "PYTHONPATH": str(ROOT)} | (environment or {})
        command = [sys.executable, "-m", module, *map(str, words)]
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command, stdout=file, stderr=file, env=environment, cwd=log.parent, start_new_session=True, **options
            )

    @property
    def output(self):
        return self.log.read_text()

    def finish(self, status=0, timeout=200):
        assert self.process.wait(timeout) == status, self.output
        assert "Traceback" not in self.output and "leaked" not in self.output, self.output
        return self.output

    def family(self):
        """Its live processes, even once they are orphans."""
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getpgid(process.pid) == self.process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def until(self, condition, timeout=120):
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(StorageError):  # the tables may not be there yet
                if found := condition():
                    return found
            time.sleep(0.03)
        raise AssertionError(f"it never happened:\n{self.output}")

    def checkpointed(self, number=None):
        """Waits for a trial in training that has a checkpoint, and returns its worker's process and its number."""
        leases, blobs, workers = tables.leases.c, tables.blobs.c, tables.workers.c
        query = sa.select(workers.pid, leases.number).where(
            leases.worker == workers.worker, leases.number == blobs.number, blobs.kind == "checkpoint"
        )
        query = query if number is None else query.where(leases.number == number)

        def find():
            ours = {process.pid: process for process in self.family()}
            return next(((ours[pid], held) for pid, held in rows(self.url, query) if pid in ours), None)

        return self.until(find)


def rows(url, query):
    database = Database(parse_url(url))
    if database.is_sqlite and not database.path.exists():
        return []
    try:
        with database.reading() as connection:
            return connection.execute(query).all()
    finally:
        database.close()


def load(url, name):
    """With stock Optuna alone."""
    storage = optuna.storages.RDBStorage(
        url.replace("postgres://", "postgresql+psycopg://"), {"poolclass": sa.NullPool}
    )
    return optuna.load_study(study_name=name, storage=storage)


def states(url, name):
    return [trial.state.name for trial in load(url, name).trials]


def leftovers(url):
    checkpoints = sa.select(tables.blobs.c.number).where(tables.blobs.c.kind == "checkpoint")
    return rows(url, sa.select(tables.leases)) + rows(url, checkpoints)
