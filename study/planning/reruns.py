"""The studies and jobs of a comparison's reruns."""

from collections.abc import Sequence
from typing import Any

from objectives.data.splits import fingerprint
from storage.database import Database
from storage.studies import LOCK
from study.config.errors import InputError
from study.planning.job import Job, StudyJob
from study.planning.plan import Plan
from study.planning.studies import find_or_create
from study.records.studies import RERUNS, OurStudy, StudyRecord
from study.records.trials import count, read_history
from study.search.reruns import Reruns


def open_reruns(database: Database, plan: Plan, search: OurStudy) -> OurStudy:
    assert plan.data.test
    record = StudyRecord(definition=plan.definition(search.definition.optimizer), test_data=fingerprint(plan.data.test))
    with database.writing(lock=LOCK) as connection:
        reruns = find_or_create(connection, search.name + RERUNS, record)
    if reruns.record.test_data != record.test_data:
        raise InputError(
            f"the test split is not the one that {reruns.name} used. Restore it, or choose another --name."
        )
    return reruns


def rerun_job(
    database: Database, plan: Plan, phase: str, wanted: Sequence[tuple[OurStudy, list[dict[str, Any]]]], repeats: int
) -> tuple[Job, int]:
    """The job that runs each study's settings on `repeats` seeds, and how many runs are still to do."""
    # At least as for the search, whose compiled steps are then found in the cache.
    size = max(plan.settings.n_trials, repeats)
    study_jobs, total = [], 0
    for study, settings in wanted:
        with database.reading() as connection:
            history = read_history(connection, study)
        schedule = Reruns(phase, settings, repeats, plan.settings.seed)
        if left := len(schedule.missing(history)):
            schedule.n_trials = left + count(history, ("COMPLETE",))
            strategy = plan.strategy(study.definition.optimizer, size, schedule.example())
            study_jobs.append(StudyJob(study, schedule, strategy))
            total += left
    return plan.job(database, study_jobs, total), total
