"""`copy` and `delete`."""

import sys

import sqlalchemy as sa

from storage import counts, leases, schema, whole_studies
from storage.database import Database
from storage.errors import Unavailable
from storage.studies import LOCK, StoredStudy, tidy
from storage.urls import parse_url
from study.cli.terminal import say
from study.config.errors import InputError
from study.config.settings import Settings
from study.records.finding import connect, find_with_reruns
from study.records.studies import LaunchedStudy, launched, read_studies
from study.views.words import plural


def copy(settings: Settings) -> None:
    """All or nothing, from one view of the source."""
    if not settings.to:
        raise InputError("give the storage to copy to, as --to URL")
    source, target = connect(settings), Database(parse_url(settings.to))
    found, with_blobs = find_with_reruns(source, settings.name), schema.has_our_tables(source)
    schema.exists(target)
    schema.create(target)
    with source.reading() as reading, target.writing(lock=LOCK) as writing:
        tidy(writing, launched(there := read_studies(writing)))
        for place, study in enumerate(found):
            for other in there:
                if other.name == study.name or (isinstance(study, LaunchedStudy) and other.uid == study.uid):
                    raise InputError(f"{target} already holds {other.name}. Delete it there, or copy another --name.")
            is_twin = any(study.uid == other.uid for other in found[:place])  # as Optuna's copy_study leaves it
            whole_studies.copy(reading, writing, study, with_blobs and not is_twin)
        tidy(writing, launched(read_studies(writing)))
        listing = _listing(reading, found)
    target.flush()
    target.close()
    say(f"Copied to {target}:\n{listing}")


def delete(settings: Settings) -> None:
    if not settings.name:
        raise InputError("say what to delete, with --name. `status` lists the studies.")
    database = connect(settings)
    found, has_ours = find_with_reruns(database, settings.name), schema.has_our_tables(database)
    with database.reading() as connection:
        if has_ours:
            _refuse_while_live(database, connection, found)
        say(f"In {database}, with their weights and checkpoints:\n{_listing(connection, found)}")
    if not settings.yes:
        print("Delete for good? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InputError("nothing was deleted. Answer y, or give --yes.")
    with database.writing(lock=LOCK) as connection:
        database.allow_silence(connection)
        # The question may have waited long, and SQLite gives a deleted study's id to the next.
        asked = {(study.name, study.uid) for study in found}
        found = [study for study in read_studies(connection) if (study.name, study.uid) in asked]
        if has_ours:
            _refuse_while_live(database, connection, found)
            tidy(connection, launched(read_studies(connection)))
        for study in found:
            whole_studies.delete(connection, study)
        if has_ours:
            tidy(connection, [])
    try:
        database.compact()
        say("Deleted.")
    except Unavailable:
        say("Deleted. The database is too busy to shrink, so new trials will use the space.")
    database.close()


def _refuse_while_live(database: Database, connection: sa.Connection, found: list[StoredStudy]) -> None:
    for worker in leases.live_workers(database, connection):
        for study in (study for study in found if study.uid in worker.studies):
            raise InputError(f"{study.name} has a live worker, {worker.pid} on {worker.host}. Stop its launch first.")


def _listing(connection: sa.Connection, found: list[StoredStudy]) -> str:
    sizes = (sum(counts.count_states(connection, study).values()) for study in found)
    return "\n".join(f"  {study.name}: {plural(size, 'trial')}" for study, size in zip(found, sizes, strict=True))
