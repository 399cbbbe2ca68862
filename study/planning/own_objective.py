"""From `--objective` to its study and its job."""

import inspect

import sqlalchemy as sa

from objectives.factories import label, resolve
from objectives.training.hardware import find_devices, threads_for
from storage import studies
from storage.database import Database
from study.config.errors import InputError
from study.config.settings import Settings
from study.planning.job import Limits, ObjectiveJob, StudyJob, count_workers, place
from study.planning.studies import Notice, next_budget, preparing, survey_of
from study.records.progress import read_progress
from study.records.studies import LaunchedStudy, ObjectiveRecord, OurStudy, read_studies, recognise, update
from study.search.open_space import OpenSearch

_USED = {"storage", "name", "objective", "direction", "seed", "n_trials", "survey", "pruner", "sampler"}
_USED |= {"workers", "device", "timeout", "trial_timeout", "lease_seconds"}


def objective_job(database: Database, settings: Settings, notice: Notice) -> tuple[ObjectiveJob, OpenSearch, int]:
    """And how many trials are left to run."""
    assert settings.objective
    if unused := sorted(settings.model_fields_set - _USED):
        raise InputError(f"{unused[0]} is a setting of our own training, and has no effect on --objective")
    devices = find_devices(settings.device)
    try:
        inspect.signature(resolve(settings.objective)).bind("a trial")
    except TypeError as error:
        raise InputError(f"the objective {label(settings.objective)} must take just a trial ({error})") from None

    def attempt() -> tuple[LaunchedStudy, OpenSearch, int]:
        with preparing(database) as connection:
            study = _join(connection, settings)
            study = update(connection, study, budget=next_budget(settings, study.record.budget))
            assert isinstance(study.record, ObjectiveRecord)
            survey, seed = survey_of(settings, study.record.budget), study.record.objective_seed
            prune = settings.pruner != "none"
            search = OpenSearch(settings.n_trials, survey, seed, study.minimize, prune, settings.sampler)
            return study, search, max(0, settings.n_trials - read_progress(connection, study).finished)

    study, search, left = database.patiently(attempt, notice)
    workers = min(count_workers(settings, devices), settings.n_trials)
    placements = place(min(workers, left), devices, threads_for(workers))
    job = ObjectiveJob(database, [StudyJob(study, search)], placements, Limits.of(settings), settings.objective)
    return job, search, left


def _join(connection: sa.Connection, settings: Settings) -> LaunchedStudy:
    """A study that stock Optuna began goes on, with its trials."""
    assert settings.objective
    name, record = (
        settings.study_name,
        ObjectiveRecord(own_objective=label(settings.objective), objective_seed=settings.seed),
    )
    study = next((study for study in read_studies(connection) if study.name == name), None)
    if study is None:
        study = studies.create(connection, name, settings.direction != "maximize", record.attributes())
    elif not isinstance(study, LaunchedStudy):
        taken = study.attrs.keys() & {"uid", *ObjectiveRecord.model_fields}
        if taken or studies.count_objectives(connection, study) > 1:
            obstacle = f"an attribute {min(taken)} of its own" if taken else "several objectives"
            raise InputError(f"the study {name} has {obstacle}. Choose another --name.")
        study = studies.claim(connection, study, record.attributes())
    elif isinstance(study, OurStudy):
        raise InputError(f"the study {name} is of one of our optimizers. Choose another --name.")
    joined = recognise(study)
    assert isinstance(joined, LaunchedStudy) and isinstance(joined.record, ObjectiveRecord)
    stored = {"direction": "minimize" if joined.minimize else "maximize", "seed": joined.record.objective_seed}
    differences = [(key, stored[key], getattr(settings, key)) for key in stored if key in settings.model_fields_set]
    # The function's name alone, since a file may be renamed, and a notebook has none.
    functions = (one.own_objective.rpartition(".")[2] for one in (joined.record, record))
    for key, before, now in (*differences, ("the objective", *functions)):
        if before != now:
            raise InputError(f"in the study {name}, {key} is {before}, not {now}. Keep it, or choose another --name.")
    return joined
