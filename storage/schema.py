"""Creates and upgrades the tables, once however many processes start together."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from storage.database import Database
from storage.errors import BadStorage, Unavailable

VERSION_TABLE = "sgd_study_version"  # Optuna owns `alembic_version`
VERSION = 3
OPTUNAS_VERSION = "v3.2.0.a"


def exists(database: Database) -> bool:
    """Whether the database holds Optuna's tables. Every format so far can be read as it is, so nothing is written."""
    if database.is_sqlite and not database.path.parent.is_dir():
        raise BadStorage(f"cannot use {database}: the folder {database.path.parent} does not exist")
    if database.is_sqlite and not database.path.exists():
        return False
    version(database)
    with database.reading() as connection:
        if not all(map(sa.inspect(connection).has_table, ("alembic_version", "studies"))):
            return False
        found = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if found and found < OPTUNAS_VERSION:
        raise BadStorage(
            f"{database} is from an older Optuna. Back it up, and run: optuna storage upgrade --storage URL"
        )
    return True


def has_our_tables(database: Database) -> bool:
    return version(database) > 0


def create(database: Database) -> None:
    if version(database) == VERSION:
        return
    from alembic import command, config

    with _alone(database), database.translating_errors():
        if version(database) == VERSION:
            return
        if database.is_sqlite:  # so that readers, such as the dashboard, and writers never wait for each other
            with database.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        try:
            database.for_optuna(create=True).engine.dispose()
        except RuntimeError as error:
            raise BadStorage(f"cannot use {database}: {error}") from error
        with database.writing() as connection:
            database.allow_silence(connection)
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
            command.upgrade(settings, "head")


@contextmanager
def _alone(database: Database) -> Iterator[None]:
    """A lock that outlasts transactions, since Optuna creates its tables in transactions of its own."""
    if not database.is_sqlite:
        with database.writing(lock="schema"):
            yield
        return
    import filelock

    path = database.path
    try:
        with filelock.FileLock(path.with_name(f".{path.name}.schema.lock"), timeout=30):
            yield
    except filelock.Timeout:
        raise Unavailable(f"{database} is busy") from None
    # Whoever gets the lock from now on finds nothing to do. A database of format 1 has one for each study.
    for lock in path.parent.glob(f".{glob.escape(path.name)}.*.lock"):
        lock.unlink(missing_ok=True)


def version(database: Database) -> int:
    with database.reading() as connection:
        if not sa.inspect(connection).has_table(VERSION_TABLE):
            return 0
        found = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar() or "0"
    if not found.isdecimal() or int(found) > VERSION:
        raise BadStorage(
            f"{database} was written by a newer release (format {found}; this one reads {VERSION}). Upgrade sgd-study."
        )
    return int(found)
