"""Finds studies in a storage by the names that users give."""

import shlex
from typing import TYPE_CHECKING

from objectives.factories import is_code
from storage import schema, studies
from storage.database import Database
from storage.studies import StoredStudy
from storage.urls import has_password, parse_url
from study.config.flags import environment
from study.config.settings import Settings
from study.errors import InputError, suggest

if TYPE_CHECKING:
    import optuna

RERUNS = "-reruns"


def connect(settings: Settings) -> Database:
    return Database(parse_url(settings.storage), settings.lease_seconds)


def is_ours(study: StoredStudy) -> bool:
    return "uid" in study.attrs and "definition" in study.attrs


def is_search(study: StoredStudy) -> bool:
    return is_ours(study) and "space" in study.attrs


def optimizer_of(study: StoredStudy) -> str:
    return study.attrs["definition"]["optimizer"]


def name_of(study: StoredStudy) -> str:
    """The `--name` that a study goes by."""
    if not is_ours(study):
        return study.name
    return study.name.removesuffix("" if is_search(study) else RERUNS).removesuffix(f"-{optimizer_of(study)}")


def all_studies(database: Database) -> list[StoredStudy]:
    if not schema.exists(database):
        return []
    with database.reading() as connection:
        return studies.read_all(connection)


def find(
    database: Database, name: str | None, *, one_name_for: Settings | None = None, foreign: bool = False
) -> list[StoredStudy]:
    """The studies under a name, or the one with that full name; with no name, all, or the one that settings imply."""
    known = [study for study in all_studies(database) if foreign or is_ours(study)]
    names = list(dict.fromkeys(map(name_of, known)))
    if not known:
        raise InputError(
            f"{database} holds no studies{'' if foreign else ' of ours'}. Check --storage, or launch first."
        )
    if name is None and one_name_for and len(names) > 1:
        name = one_name_for.study_name
        if name not in names or not {"dataset", "model"} & one_name_for.model_fields_set:
            raise InputError(f"{database} holds {', '.join(names)}. Choose one with --name.")
    found = [study for study in known if name in (None, name_of(study), study.name)]
    if not found:
        raise InputError(f"{database} holds nothing named {name}, only {', '.join(names)}{suggest(str(name), names)}")
    return found


def load(database: Database, found: list[StoredStudy]) -> "list[optuna.Study]":
    import optuna

    with database.translating_errors():
        storage = database.for_optuna()
        return [optuna.load_study(study_name=study.name, storage=storage) for study in found]


def command_line(command: str, settings: Settings, name: str | None = None, with_code: bool = False) -> str:
    """What to type to run another command on the same storage. It never holds a password."""
    words = ["python", "-m", f"study.{command}"]
    if settings.storage != (environment().get("storage") or Settings.model_fields["storage"].default):
        url = parse_url(settings.storage)
        words += ["--storage", "YOUR_URL" if has_password(url) else settings.storage]
    for key in ("dataset", "model", "loss") if with_code else ():
        if isinstance(source := getattr(settings, key), str) and is_code(source):
            words.append(f"--{key}={source}")
    return shlex.join([*words, *([f"--name={name}"] if name else [])])
