"""Creates and upgrades the tables, once however many processes start together."""

from pathlib import Path

import sqlalchemy as sa

from storage.database import Database
from storage.errors import BadStorage

VERSION_TABLE = "sgd_study_version"  # Optuna owns `alembic_version`
VERSION = 2


def exists(database: Database) -> bool:
    """Whether the database holds Optuna's tables. Every format so far can be read as it is, so nothing is written."""
    if database.is_sqlite and not database.path.parent.is_dir():
        raise BadStorage(f"cannot use {database}: the folder {database.path.parent} does not exist")
    if database.is_sqlite and not database.path.exists():
        return False
    _version(database)
    with database.reading() as connection:
        return all(map(sa.inspect(connection).has_table, ("alembic_version", "studies")))


def has_our_tables(database: Database) -> bool:
    return _version(database) > 0


def create(database: Database) -> None:
    if _version(database) == VERSION:
        return
    import optuna
    from alembic import command, config

    with database.exclusively("schema", wait=30), database.translating_errors():
        if _version(database) == VERSION:
            return
        if database.is_sqlite:  # so that readers, such as the dashboard, and writers never wait for each other
            with database.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        try:
            database.for_optuna().engine.dispose()
        except optuna.exceptions.StorageInternalError as error:
            raise error.__cause__ or error from None
        except RuntimeError as error:
            raise BadStorage(f"cannot use {database}: {error}") from error
        with database.writing() as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
            command.upgrade(settings, "head")


def _version(database: Database) -> int:
    with database.reading() as connection:
        if not sa.inspect(connection).has_table(VERSION_TABLE):
            return 0
        version = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar() or "0"
    if not version.isdecimal() or int(version) > VERSION:
        raise BadStorage(
            f"{database} was written by a newer release (format {version}; this one reads {VERSION}). "
            "Upgrade sgd-study."
        )
    return int(version)
