"""A launch, from its settings to its result."""

import math
import time

import psutil

from storage import studies
from storage.database import Database
from study.catalogue import command_line, connect
from study.config.settings import Settings
from study.enrolment import Enrolled, enrol, search_job, stored_definition
from study.preparation import describe_job, prepare
from study.standing import read_standing, show_best, show_settings
from study.terminal import plural, say
from study.workers.supervisor import supervise


def launch(settings: Settings) -> None:
    database, name = connect(settings), settings.study_name
    prepared = prepare(settings, stored_definition(database, name))
    enrolled = enrol(
        database, name, prepared, {optimizer: settings.space_of(optimizer) for optimizer in settings.optimizer}
    )
    job = search_job(database, prepared, enrolled)
    say("\n".join([*describe_job(prepared, job), *map(describe_study, enrolled)]))
    if supervise(job, deadline(settings)):
        say(database.patiently(lambda: _result(database, enrolled), say))
        say(f"\nSee which settings matter:  {command_line('dashboard', settings)}")
        say(f"Test against SGD and Adam:  {command_line('compare', settings, name, with_code=True)}")
    database.close()


def deadline(settings: Settings) -> float:
    """On the monotonic clock. The time limit runs from the start of the process, as a cluster's does."""
    age = time.time() - psutil.Process().create_time()
    return time.monotonic() - age + (settings.timeout or math.inf)


def describe_study(enrolled: Enrolled) -> str:
    search = enrolled.search
    done = f"; {enrolled.left or 'none'} left to run" if enrolled.left < search.n_trials else ""
    phases = f"{search.survey} survey, {search.n_trials - search.survey} search"
    return f"Study    {enrolled.study.name}: {plural(search.n_trials, 'trial')} ({phases}){done}"


def _result(database: Database, enrolled: list[Enrolled]) -> str:
    lines = []
    with database.reading() as connection:
        for study in (studies.reread(connection, e.study) for e in enrolled):
            standing = read_standing(connection, study)
            lines.append(f"\n{study.name}: {plural(standing.finished, 'trial')}, {show_best(study, standing.best)}")
            if best := standing.best:
                lines.append(f"  trial {best.number}: {show_settings(best.settings or best.hyperparameters)}")
                if "lr_max" in best.settings:
                    lines.append(f"  {show_settings({'H': best.hyperparameters['learning_rates']})}")
            if "pruning" in study.attrs:
                lines.append(f"  {study.attrs['pruning']['summary']}")
    return "\n".join(lines)
