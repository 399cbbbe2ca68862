"""A throwaway PostgreSQL server on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg

from tests.requirements import missing

PASSWORD = "s3cr@t%{word}"


def find_binaries():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    return next((Path(path).resolve().parent for path in found if path), None)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, user="study", password=PASSWORD):
        self.user, self.password, self.port = user, password, free_port()
        self.owner = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        (self.folder / "password").write_text(password)
        if self.owner:
            shutil.chown(self.folder, self.owner)
        self._run("initdb", "-U", user, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def _run(self, program, *words):
        command = [find_binaries() / program, "-D", "data", *words]
        subprocess.run(command, cwd=self.folder, user=self.owner, check=True, capture_output=True)

    def start(self):
        self._run("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k ''", "start")

    def stop(self):
        """As in a crash: no connection is told, and the next start recovers from the log."""
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def url(self, database):
        return f"postgres://{self.user}:{quote(self.password, safe='')}@127.0.0.1:{self.port}/{database}"

    def new_database(self, name=None):
        name = name or f"db_{uuid.uuid4().hex[:8]}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@contextmanager
def pgbouncer(server):
    """In transaction mode, with fewer connections than its clients want. It gives its port."""
    program, port = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin"), free_port()
    if program is None:
        missing("PgBouncer was not found")
    (server.folder / "users.txt").write_text(f'"{server.user}" "{server.password}"\n')
    settings = {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "scram-sha-256"}
    settings |= {"auth_file": "users.txt", "pool_mode": "transaction", "default_pool_size": 3}
    lines = ["[databases]", f"* = host=127.0.0.1 port={server.port}", "[pgbouncer]"]
    lines += [f"{key} = {value}" for key, value in settings.items()]
    (server.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
    process = subprocess.Popen(
        [program, "pgbouncer.ini"], cwd=server.folder, user=server.owner, stderr=subprocess.DEVNULL
    )
    try:
        yield port
    finally:
        process.kill()
        process.wait()
