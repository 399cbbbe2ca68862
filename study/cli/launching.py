"""A launch, from its settings to its result."""

import signal
from datetime import timedelta

from objectives.factories import label
from objectives.spaces import BATCH_SIZE
from objectives.training.strategy import Strategy
from storage.database import Database
from study.cli.next_commands import command_line, compare_line
from study.cli.terminal import ProgressDisplay, say
from study.cli.time_limit import GO_ON, OutOfTime, time_limit
from study.config.settings import Settings
from study.planning.job import Job, Placement, TrainingJob
from study.planning.own_objective import objective_job
from study.planning.plan import Plan, make_plan
from study.planning.studies import foresee_searches, open_studies, search_job, stored_definition
from study.records.finding import connect
from study.records.progress import read_failures, read_progress
from study.records.studies import reread
from study.records.trials import CONFIRM, SEARCH, SURVEY
from study.search.phases import Phases
from study.views.words import plural, show_answer, show_failures
from study.workers.estimate import estimate
from study.workers.stopping import SIGNALS
from study.workers.supervisor import supervise


def launch(settings: Settings) -> None:
    database = connect(settings)
    with time_limit(settings):
        if settings.objective:
            _launch_objective(database, settings)
        elif settings.dry_run:
            _dry_run(database, settings)
        else:
            _launch_training(database, settings)
    database.close()


def _launch_training(database: Database, settings: Settings) -> None:
    plan = make_plan(settings, stored_definition(database, settings.study_name, say))
    spaces = {optimizer: settings.space_of(optimizer) for optimizer in settings.launched}
    opened = open_studies(database, plan, spaces, say)
    job = search_job(database, plan, opened)
    say("\n".join([*describe_job(plan, job), *(describe_study(o.study.name, o.search, o.left) for o in opened)]))
    _run_and_show(job, settings)
    say(f"Test against SGD and Adam:  {compare_line(settings)}")


def _launch_objective(database: Database, settings: Settings) -> None:
    job, search, left = objective_job(database, settings, say)
    study = job.study_jobs[0].study
    say(f"Task     {label(job.objective)}, to {'minimize' if study.minimize else 'maximize'}")
    say(
        "\n".join(
            [*_describe_workers(job.placements), f"Storage  {database}", describe_study(study.name, search, left)]
        )
    )
    _run_and_show(job, settings)


def _dry_run(database: Database, settings: Settings) -> None:
    plan = make_plan(settings, stored_definition(database, settings.study_name, say))
    searches = foresee_searches(database, plan)
    strategies = [plan.strategy(s.record.definition.optimizer, s.n_trials, s.example()) for _, s, _ in searches]
    placements = plan.placements(settings.n_trials * len(searches), sum(left for *_, left in searches))
    lines = [*_describe_task(plan), *_describe_workers(placements, plan.task.precision, _ways(strategies))]
    say("\n".join([*lines, f"Storage  {database}", *(describe_study(*each) for each in searches)]))
    if placements:
        work = [(search, strategy, left) for (_, search, left), strategy in zip(searches, strategies, strict=True)]
        found = estimate(database, plan, work, placements)
        on_gpu = f", and {found.gpu_bytes / 1e9:.1f} GB of a GPU for each worker" if found.gpu_bytes else ""
        say(f"Estimate {timedelta(seconds=round(found.seconds))}, {found.host_bytes / 1e9:.2f} GB of memory{on_gpu}")
    say("Nothing was stored.")


def _run_and_show(job: Job, settings: Settings) -> None:
    run_job(job, settings)
    say(job.database.patiently(lambda: _result(job), say))
    say(f"\nSee which settings matter:  {command_line('dashboard', settings)}")


def run_job(job: Job, settings: Settings) -> None:
    """It returns only once the job is done."""
    with ProgressDisplay([(each.study, each.schedule.n_trials) for each in job.study_jobs]) as display:
        number = supervise(job, display, (*SIGNALS, signal.SIGALRM) if settings.timeout else SIGNALS)
    job.database.flush()
    if number == signal.SIGALRM:
        raise OutOfTime
    if number:
        say(f"Interrupted. {GO_ON}")
        raise SystemExit(128 + number)


def describe_job(plan: Plan, job: TrainingJob) -> list[str]:
    ways = _ways([study_job.strategy for study_job in job.study_jobs])
    return [
        *_describe_task(plan),
        *_describe_workers(job.placements, plan.task.precision, ways),
        f"Storage  {job.database}",
    ]


def _ways(strategies: list[Strategy]) -> str:
    return "; ".join(dict.fromkeys(map(str, strategies)))


def _describe_workers(placements: list[Placement], *how: str) -> list[str]:
    devices = dict.fromkeys(placement.device for placement in placements)
    return [f"Workers  {len(placements)} on {', '.join([*devices, *how])}"] if placements else []


def _describe_task(plan: Plan) -> list[str]:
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
    lines += (f"         left out are {part}" for part in data.left_out)
    if task.traits.strays:
        lines.append(
            "         it uses weights that are not among its parameters: as in a plain loop, they do not train"
        )
    return lines


def describe_study(name: str, search: Phases, left: int) -> str:
    done = f"; {left or 'none'} left to run" if left < search.n_trials else ""
    phases = ", ".join(f"{getattr(search.allocation, phase)} {phase}" for phase in (SURVEY, SEARCH, CONFIRM))
    return f"Study    {name}: {plural(search.n_trials, 'trial')} ({phases}){done}"


def _result(job: Job) -> str:
    lines = []
    with job.database.reading() as connection:
        for study in (reread(connection, each.study) for each in job.study_jobs):
            progress = read_progress(connection, study)
            stopped = progress.states.get("PRUNED")
            early = f", of which {stopped} were stopped early" if stopped else ""
            lines.append(f"\n{study.name}: {plural(progress.finished, 'trial')}{early}")
            lines += [f"  {line}" for line in show_answer(study, progress)]
            lines += [f"  {line}" for line in show_failures(read_failures(connection, study))]
            if waiting := progress.states.get("WAITING"):
                lines.append(f"  {plural(waiting, 'trial')} still in the queue: raise --n-trials to run more")
    return "\n".join(lines)
