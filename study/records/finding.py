"""Finds studies in a storage by the names that users give."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from storage import schema
from storage.database import Database
from storage.foreign import ForeignStorage, is_foreign
from storage.studies import StoredStudy
from storage.urls import parse_url
from study.config.errors import InputError, suggest
from study.config.settings import Settings
from study.records.studies import LaunchedStudy, OurStudy, ours, read_studies

if TYPE_CHECKING:
    import optuna

Storage = Database | ForeignStorage


def connect(settings: Settings) -> Database:
    return Database(parse_url(settings.storage), settings.lease_seconds)


def connect_to_read(settings: Settings) -> Storage:
    return ForeignStorage(settings.storage) if is_foreign(settings.storage) else connect(settings)


def name_of(study: StoredStudy) -> str:
    return study.short_name if isinstance(study, LaunchedStudy) else study.name


def answers_to(study: StoredStudy, name: str | None) -> bool:
    return name in (None, name_of(study), study.name)


def is_shown(study: StoredStudy) -> bool:
    """Reruns are shown only through their verdict."""
    return not isinstance(study, LaunchedStudy) or study.is_search


def all_studies(storage: Storage) -> list[StoredStudy]:
    if isinstance(storage, ForeignStorage):
        return storage.studies()
    if not schema.exists(storage):
        return []
    with storage.reading() as connection:
        return read_studies(connection)


def find(database: Database, name: str | None, one_name_for: Settings | None = None) -> list[OurStudy]:
    """Our studies under a name, or the one with that full name; with no name, all, or the one that settings imply."""
    known = ours(everything := all_studies(database))
    if any(study.name == name for study in everything) and not any(answers_to(study, name) for study in known):
        raise InputError(f"{name} has an objective of its own, and this command needs a study of our training")
    if not known:
        raise InputError(f"{database} holds no studies of our optimizers. Check --storage, or launch first.")
    names = list(dict.fromkeys(map(name_of, known)))
    if name is None and one_name_for and len(names) > 1:
        name = one_name_for.study_name
        if name not in names or not {"dataset", "model"} & one_name_for.model_fields_set:
            raise InputError(f"{database} holds {', '.join(names)}. Choose one with --name.")
    return ours(_named(database, known, name))


def find_anyones(database: Storage, name: str | None) -> list[StoredStudy]:
    if not (known := all_studies(database)):
        raise InputError(f"{database} holds no studies. Check --storage, or launch first.")
    return _named(database, known, name)


def find_with_reruns(database: Database, name: str | None) -> list[StoredStudy]:
    """A search that is given by its full name brings the studies that `compare` and `retrain` made from it."""
    found, known = find_anyones(database, name), all_studies(database)
    searches = {(study.short_name, study.definition.optimizer) for study in ours(found) if study.is_search}
    reruns = (study for study in ours(known) if (study.short_name, study.definition.optimizer) in searches)
    return list({study.id: study for study in (*found, *reruns)}.values())


def _named(database: Storage, known: Sequence[StoredStudy], name: str | None) -> list[StoredStudy]:
    found = [study for study in known if answers_to(study, name)]
    if not found:
        names = list(dict.fromkeys(map(name_of, known)))
        raise InputError(f"{database} holds nothing named {name}, only {', '.join(names)}{suggest(str(name), names)}")
    return found


def load(storage: Storage, found: Sequence[StoredStudy]) -> "list[optuna.Study]":
    import optuna

    with storage.translating_errors() if isinstance(storage, Database) else nullcontext():
        backend = storage.for_optuna()
        return [optuna.load_study(study_name=study.name, storage=backend) for study in found]
