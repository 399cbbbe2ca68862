"""A launch, from its settings to its result."""

import math
import shlex
import time

import psutil

from objectives.factories import is_code, label
from objectives.spaces import BATCH_SIZE
from storage.database import Database
from storage.urls import has_password, parse_url
from study.cli.flags import environment
from study.cli.terminal import ProgressDisplay, say
from study.config.settings import CODE_KEYS, Settings
from study.planning.job import Job
from study.planning.plan import Plan, make_plan
from study.planning.studies import OpenStudy, open_studies, search_job, stored_definition
from study.records.finding import connect
from study.records.progress import read_progress
from study.records.studies import reread
from study.records.trials import CONFIRM, ENQUEUED, SEARCH, SURVEY, read_history
from study.views.words import plural, show_answer
from study.workers.supervisor import supervise


def launch(settings: Settings) -> None:
    database, name = connect(settings), settings.study_name
    plan = make_plan(settings, stored_definition(database, name, say))
    spaces = {optimizer: settings.space_of(optimizer) for optimizer in settings.launched}
    opened = open_studies(database, plan, spaces, say)
    job = search_job(database, plan, opened)
    say("\n".join([*describe_job(plan, job), *map(describe_study, opened)]))
    if run_job(job, settings):
        say(database.patiently(lambda: _result(database, opened), say))
        say(f"\nSee which settings matter:  {_command_line('dashboard', settings)}")
        say(f"Test against SGD and Adam:  {_command_line('compare', settings, name, with_code=True)}")
    database.close()


def run_job(job: Job, settings: Settings) -> bool:
    """Says whether it finished. The time limit runs from the start of the process, as a cluster's does."""
    age = time.time() - psutil.Process().create_time()
    with ProgressDisplay([(each.study, each.schedule.n_trials) for each in job.study_jobs]) as display:
        finished, signal = supervise(job, time.monotonic() - age + (settings.timeout or math.inf), display)
    if not finished:
        cause = "Interrupted" if signal else "Out of time"
        say(f"{cause}. Unfinished trials keep their checkpoints: run the same command to go on.")
    if signal:
        raise SystemExit(128 + signal)
    return finished


def describe_job(plan: Plan, job: Job) -> list[str]:
    settings, task, data = plan.settings, plan.task, plan.data
    batch = "tuned" if BATCH_SIZE in settings.task_space.tuned else task.batch_size
    lines = [
        f"Task     {label(settings.dataset)} ({data.train.size:,} training and "
        f"{data.valid.size:,} validation examples), "
        f"{label(settings.model)} ({task.traits.n_weights:,} weights), "
        f"{plural(task.epochs, 'epoch')}, batch {batch}{', averaged weights' if task.average else ''}"
    ]
    if settings.dataset == "digits":
        lines.append(
            "         digits is small and needs no download; for a larger data set, add --dataset fashion-mnist"
        )
    if data.left_out:
        lines.append(f"         left out, as empty or as text that never repeats: {', '.join(data.left_out):.200}")
    if task.traits.strays:
        lines.append(
            "         it uses weights that are not among its parameters: as in a plain loop, they do not train"
        )
    ways = "; ".join(dict.fromkeys(str(study_job.strategy) for study_job in job.study_jobs))
    if job.placements:
        devices = ", ".join(dict.fromkeys(placement.device for placement in job.placements))
        lines.append(f"Workers  {len(job.placements)} on {devices}, {task.precision}, {ways}")
    return [*lines, f"Storage  {job.database}"]


def describe_study(opened: OpenStudy) -> str:
    search = opened.search
    done = f"; {opened.left or 'none'} left to run" if opened.left < search.n_trials else ""
    phases = ", ".join(f"{getattr(search.allocation, phase)} {phase}" for phase in (SURVEY, SEARCH, CONFIRM))
    return f"Study    {opened.study.name}: {plural(search.n_trials, 'trial')} ({phases}){done}"


def _result(database: Database, opened: list[OpenStudy]) -> str:
    lines = []
    with database.reading() as connection:
        for study in (reread(connection, each.study) for each in opened):
            progress = read_progress(connection, study)
            stopped = progress.states.get("PRUNED")
            early = f", of which {stopped} were stopped early" if stopped else ""
            lines.append(f"\n{study.name}: {plural(progress.finished, 'trial')}{early}")
            lines += [f"  {line}" for line in show_answer(study, progress)]
            failed = (t for t in read_history(connection, study, "FAIL") if t.record.phase == ENQUEUED)
            lines += [f"  Trial {trial.number} could not run ({trial.record.error})" for trial in failed]
            if waiting := progress.states.get("WAITING"):
                lines.append(f"  {plural(waiting, 'trial')} still in the queue: raise --n-trials to run more")
    return "\n".join(lines)


def _command_line(command: str, settings: Settings, name: str | None = None, with_code: bool = False) -> str:
    """What to type to run another command on the same storage. It never holds a password."""
    words = ["python", "-m", f"study.{command}"]
    if settings.storage != (environment().get("storage") or Settings.model_fields["storage"].default):
        url = parse_url(settings.storage)
        words += ["--storage", "YOUR_URL" if has_password(url) else settings.storage]
    for key in CODE_KEYS if with_code else ():
        if isinstance(source := getattr(settings, key), str) and is_code(source):
            words.append(f"--{key}={source}")
    return shlex.join([*words, *([f"--name={name}"] if name else [])])
