"""Creates the studies of a launch, or joins them if they measure the same thing."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from objectives.spaces import Space
from storage import leases, schema, trials
from storage.database import Database
from storage.studies import LOCK, StoredStudy, tidy
from study.config.errors import InputError
from study.config.settings import Settings
from study.planning.agreement import check_definition, check_space
from study.planning.job import TrainingJob
from study.planning.plan import Plan
from study.records import studies
from study.records.finding import all_studies
from study.records.progress import read_progress
from study.records.studies import Budget, Definition, OurStudy, StudyRecord, as_stored, launched, ours, read_studies
from study.search.allocation import Allocation, default_survey
from study.search.sampling import Search

Notice = Callable[[str], None]


@dataclass(frozen=True)
class OpenStudy:
    study: OurStudy
    search: Search
    left: int

    @property
    def optimizer(self) -> str:
        return self.study.definition.optimizer


def _measuring_alike(found: list[StoredStudy], name: str) -> list[OurStudy]:
    return [study for study in ours(found, name) if not study.is_retraining]


def stored_definition(database: Database, name: str, notice: Notice) -> Definition | None:
    """Reaches the database, waiting for one that is not up yet, but creates nothing."""
    siblings = _measuring_alike(database.patiently(lambda: all_studies(database), notice), name)
    return siblings[0].definition if siblings else None


@contextmanager
def preparing(database: Database) -> Iterator[sa.Connection]:
    """The transaction in which a launch creates or joins its studies."""
    schema.create(database)
    with database.writing(lock=LOCK) as connection:
        tidy(connection, launched(read_studies(connection)))
        _check_one_machine(database, connection)
        yield connection


def open_studies(database: Database, plan: Plan, spaces: Mapping[str, Space], notice: Notice) -> list[OpenStudy]:
    """All or nothing: a launch that is refused changes no study."""

    for optimizer, space in spaces.items():
        plan.try_optimizer(optimizer, space)

    def attempt() -> list[OpenStudy]:
        with preparing(database) as connection:
            for sibling in _measuring_alike(read_studies(connection), plan.settings.study_name):
                wanted = plan.definition(sibling.definition.optimizer, sibling.definition.optimizer_class)
                check_definition(sibling.name, sibling.definition, wanted)
            return [_open(connection, plan, optimizer, space) for optimizer, space in spaces.items()]

    return database.patiently(attempt, notice)


def foresee_searches(database: Database, plan: Plan) -> list[tuple[str, Search, int]]:
    """Each study's name, its search and how many trials are left, as a launch would find them. Nothing is written."""
    settings, found = plan.settings, []
    stored = {study.name: study for study in ours(all_studies(database))}
    for optimizer in settings.launched:
        name, space = f"{settings.study_name}-{optimizer}", settings.space_of(optimizer)
        plan.try_optimizer(optimizer, space)
        record, finished = plan.record(optimizer, space), 0
        if study := stored.get(name):
            check_definition(name, study.definition, record.definition)
            with database.reading() as connection:
                finished = read_progress(connection, study).finished
            record = study.record
        _, budget = _go_on(settings, name, record, space)
        found.append((name, _search(settings, record, budget), max(0, settings.n_trials - finished)))
    return found


def search_job(database: Database, plan: Plan, opened: list[OpenStudy]) -> TrainingJob:
    study_jobs = [plan.study_job(each.study, each.search, each.search.n_trials) for each in opened]
    return plan.job(database, study_jobs, sum(o.left for o in opened))


def find_or_create(connection: sa.Connection, name: str, record: StudyRecord) -> OurStudy:
    study = next((study for study in read_studies(connection) if study.name == name), None)
    if study is None:
        return studies.create(connection, name, record)
    if not isinstance(study, OurStudy) or study.is_search != (record.space is not None):
        raise InputError(f"a study named {name} exists, but was made by another program. Choose another --name.")
    return study


def _open(connection: sa.Connection, plan: Plan, optimizer: str, space: Space) -> OpenStudy:
    settings = plan.settings
    study = find_or_create(connection, f"{settings.study_name}-{optimizer}", plan.record(optimizer, space))
    space, budget = _go_on(settings, study.name, study.record, space)
    study = studies.update(connection, study, space=space, budget=budget)
    if study.definition.parameters is None:  # format 1 did not record them, so from here on they are today's
        today = plan.definition(optimizer)
        completed = study.definition.model_copy(update={"parameters": today.parameters, "response": today.response})
        study = studies.update(connection, study, definition=completed)
    if wishes := settings.enqueue.get(optimizer):
        trials.enqueue(connection, study, wishes)
    left = max(0, settings.n_trials - read_progress(connection, study).finished)
    return OpenStudy(study, _search(settings, study.record, budget), left)


def _go_on(settings: Settings, name: str, record: StudyRecord, wanted: Space) -> tuple[Space, Budget]:
    space = check_space(name, record.space or Space({}), wanted, settings.widen)
    return space, next_budget(settings, record.budget, widened=space != record.space)


def _search(settings: Settings, record: StudyRecord, budget: Budget) -> Search:
    return Search(record, settings.n_trials, survey_of(settings, budget), settings.pruner != "none", settings.sampler)


def survey_of(settings: Settings, budget: Budget) -> int:
    """Of this launch, which may ask for fewer trials than an earlier one did."""
    return min(budget.survey, settings.n_trials if budget.survey_given else default_survey(settings.n_trials))


def next_budget(settings: Settings, before: Budget, widened: bool = False) -> Budget:
    n_trials = max(settings.n_trials, before.n_trials)
    if settings.survey is not None:
        survey = settings.survey
    elif widened:  # the new ground needs surveying
        survey = before.survey + default_survey(n_trials - before.n_trials)
    elif before.survey_given or n_trials == before.n_trials:
        survey = before.survey
    else:
        confirmed = Allocation(before.n_trials, before.survey, 1).confirm
        survey = max(before.survey, default_survey(n_trials) - confirmed)
    given = settings.survey is not None or before.survey_given
    sampler = as_stored(settings.sampler)
    return Budget(n_trials=n_trials, survey=survey, survey_given=given, pruner=settings.pruner, sampler=sampler)


def _check_one_machine(database: Database, connection: sa.Connection) -> None:
    if database.is_sqlite:
        for worker in leases.live_workers(database, connection):
            if worker.boot != leases.this_machine()[0]:
                raise InputError(
                    f"{database} is in use on {worker.host}, and SQLite is not safe across machines. "
                    "Use PostgreSQL; or, if that launch has died, try again in a minute."
                )
