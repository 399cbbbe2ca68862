"""Creates the studies of a launch, or joins them if they measure the same thing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from objectives.spaces import Space
from storage import leases, schema, studies
from storage.database import Database
from storage.studies import StoredStudy
from study.catalogue import all_studies, is_ours, name_of
from study.config.settings import Settings
from study.definition import check_definition, check_space
from study.errors import InputError
from study.preparation import Prepared
from study.sampling import Search, default_survey
from study.standing import read_standing
from study.terminal import say
from study.workers.job import Assignment, Job


@dataclass(frozen=True)
class Enrolled:
    study: StoredStudy
    optimizer: str
    search: Search
    left: int


def stored_definition(database: Database, name: str) -> dict[str, Any] | None:
    """Reaches the database, waiting for one that is not up yet, but creates nothing."""
    siblings = _under(database.patiently(lambda: all_studies(database), say), name)
    return siblings[0].attrs["definition"] if siblings else None


def enrol(database: Database, name: str, prepared: Prepared, spaces: Mapping[str, Space]) -> list[Enrolled]:
    """All or nothing: a launch that is refused changes no study."""

    def attempt() -> list[Enrolled]:
        schema.create(database)
        with database.writing(lock=studies.LOCK) as connection:
            studies.tidy(connection)
            _check_one_machine(database, connection)
            for sibling in _under(studies.read_all(connection), name):
                check_definition(sibling.name, sibling.attrs["definition"], prepared.definition())
            return [_enrol(connection, name, prepared, optimizer, space) for optimizer, space in spaces.items()]

    return database.patiently(attempt, say)


def search_job(database: Database, prepared: Prepared, enrolled: list[Enrolled]) -> Job:
    total, prune = sum(e.left for e in enrolled), prepared.settings.pruner != "none"
    assignments = [
        Assignment(e.study, e.optimizer, e.search, prepared.strategy(e.optimizer, e.search.n_trials), prune)
        for e in enrolled
    ]
    return prepared.job(database, assignments, total)


def find_or_create(
    connection: sa.Connection, name: str, prepared: Prepared, optimizer: str, attrs: Mapping[str, Any]
) -> StoredStudy:
    study = next((study for study in studies.read_all(connection) if study.name == name), None)
    if study is None:
        attrs = {"definition": {"optimizer": optimizer} | prepared.definition(), **attrs}
        return studies.create(connection, name, prepared.task.metric == "loss", attrs)
    if not is_ours(study) or not study.attrs.keys() >= attrs.keys():
        raise InputError(f"a study named {name} exists, but was made by another program. Choose another --name.")
    return study


def _under(known: list[StoredStudy], name: str) -> list[StoredStudy]:
    return [study for study in known if is_ours(study) and name_of(study) == name]


def _enrol(connection: sa.Connection, name: str, prepared: Prepared, optimizer: str, space: Space) -> Enrolled:
    settings = prepared.settings
    attrs = {"space": space.to_json(), **prepared.provenance()}
    study = find_or_create(connection, f"{name}-{optimizer}", prepared, optimizer, attrs)
    before = Space.from_json(study.attrs["space"])
    space = check_space(study.name, before, space, settings.widen)
    budget = _budget(settings, study.attrs.get("budget"), len(space.tuned), widened=space != before)
    study = studies.set_attrs(connection, study, {"space": space.to_json(), "budget": budget})
    search = Search(space, settings.n_trials, min(budget["survey"], settings.n_trials), settings.seed, study.minimize)
    return Enrolled(study, optimizer, search, max(0, settings.n_trials - read_standing(connection, study).finished))


def _budget(settings: Settings, stored: dict[str, Any] | None, n_parameters: int, widened: bool) -> dict[str, Any]:
    before = stored or {"n_trials": 0, "survey": 0, "survey_given": False}
    n_trials, given = max(settings.n_trials, before["n_trials"]), settings.survey is not None
    if settings.survey is not None:
        survey = settings.survey
    elif widened:  # the new ground needs surveying
        survey = before["survey"] + default_survey(n_trials - before["n_trials"], n_parameters)
    else:
        survey = (
            before["survey"]
            if before["survey_given"]
            else max(before["survey"], default_survey(n_trials, n_parameters))
        )
    return {"n_trials": n_trials, "survey": survey, "survey_given": given or before["survey_given"]}


def _check_one_machine(database: Database, connection: sa.Connection) -> None:
    if database.is_sqlite:
        for worker in leases.live_workers(database, connection):
            if worker.boot != leases.this_machine()[0]:
                raise InputError(
                    f"{database} is in use on {worker.host}, and SQLite is not safe across machines. "
                    "Use PostgreSQL; or, if that launch has died, try again in a minute."
                )
