"""The studies and jobs of reruns: a comparison's, and `retrain`'s."""

from collections.abc import Sequence
from typing import Any

from objectives.data.splits import fingerprint
from storage import schema
from storage.database import Database
from storage.studies import LOCK
from study.config.errors import InputError
from study.planning.agreement import check_definition
from study.planning.job import TrainingJob
from study.planning.plan import Plan
from study.planning.studies import find_or_create
from study.records.studies import RERUNS, RETRAINING, OurStudy, StudyRecord, update
from study.records.trials import RETRAIN, count, read_history
from study.search.reruns import Reruns


def open_reruns(database: Database, plan: Plan, search: OurStudy) -> OurStudy:
    return _open(database, plan, search, search.name + RERUNS)


def open_retraining(database: Database, plan: Plan, search: OurStudy) -> OurStudy:
    wanted = plan.definition(search.definition.optimizer)
    check_definition(search.name, search.definition.model_copy(update={"epochs": wanted.epochs}), wanted)
    schema.create(database)
    study = _open(database, plan, search, search.name + RETRAINING.format(epochs=wanted.epochs))
    check_definition(study.name, study.definition, wanted)
    return study


def _open(database: Database, plan: Plan, search: OurStudy, name: str) -> OurStudy:
    assert plan.data.test
    definition, test_data = plan.definition(search.definition.optimizer), fingerprint(plan.data.test)
    record = StudyRecord(definition=definition, inputs=search.record.inputs, test_data=test_data)
    with database.writing(lock=LOCK) as connection:
        reruns = update(connection, find_or_create(connection, name, record), guesses=plan.task.guesses_on_test)
    if reruns.record.test_data != record.test_data:
        raise InputError(
            f"the test split is not the one that {reruns.name} used. Restore it, or choose another --name."
        )
    return reruns


def rerun_job(
    database: Database, plan: Plan, phase: str, wanted: Sequence[tuple[OurStudy, list[dict[str, Any]]]], repeats: int
) -> tuple[TrainingJob, int]:
    """The job that runs each study's settings on `repeats` seeds, and how many runs are still to do."""
    # At least as for the search, whose compiled steps are then found in the cache.
    size = repeats if phase == RETRAIN else max(plan.settings.n_trials, repeats)
    study_jobs, total = [], 0
    for study, settings in wanted:
        with database.reading() as connection:
            history = read_history(connection, study)
        schedule = Reruns(phase, settings, repeats, plan.settings.seed, first=len(history))
        if left := len(schedule.missing(history)):
            schedule.n_trials = left + count(history, ("COMPLETE",))
            study_jobs.append(plan.study_job(study, schedule, size))
            total += left
    return plan.job(database, study_jobs, total), total
