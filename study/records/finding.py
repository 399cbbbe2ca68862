"""Finds studies in a storage by the names that users give."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from storage import schema
from storage.database import Database
from storage.studies import StoredStudy
from storage.urls import parse_url
from study.config.errors import InputError, suggest
from study.config.settings import Settings
from study.records.studies import OurStudy, ours, read_studies

if TYPE_CHECKING:
    import optuna


def connect(settings: Settings) -> Database:
    return Database(parse_url(settings.storage), settings.lease_seconds)


def name_of(study: StoredStudy) -> str:
    return study.short_name if isinstance(study, OurStudy) else study.name


def all_studies(database: Database) -> list[StoredStudy]:
    if not schema.exists(database):
        return []
    with database.reading() as connection:
        return read_studies(connection)


def find(database: Database, name: str | None, one_name_for: Settings | None = None) -> list[OurStudy]:
    """Our studies under a name, or the one with that full name; with no name, all, or the one that settings imply."""
    known = ours(all_studies(database))
    if not known:
        raise InputError(f"{database} holds no studies of ours. Check --storage, or launch first.")
    names = list(dict.fromkeys(map(name_of, known)))
    if name is None and one_name_for and len(names) > 1:
        name = one_name_for.study_name
        if name not in names or not {"dataset", "model"} & one_name_for.model_fields_set:
            raise InputError(f"{database} holds {', '.join(names)}. Choose one with --name.")
    return ours(_named(database, known, name))


def find_anyones(database: Database, name: str | None) -> list[StoredStudy]:
    if not (known := all_studies(database)):
        raise InputError(f"{database} holds no studies. Check --storage, or launch first.")
    return _named(database, known, name)


def _named(database: Database, known: Sequence[StoredStudy], name: str | None) -> list[StoredStudy]:
    found = [study for study in known if name in (None, name_of(study), study.name)]
    if not found:
        names = list(dict.fromkeys(map(name_of, known)))
        raise InputError(f"{database} holds nothing named {name}, only {', '.join(names)}{suggest(str(name), names)}")
    return found


def load(database: Database, found: Sequence[StoredStudy]) -> "list[optuna.Study]":
    import optuna

    with database.translating_errors():
        storage = database.for_optuna()
        return [optuna.load_study(study_name=study.name, storage=storage) for study in found]
