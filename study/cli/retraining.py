"""`retrain`, from the stored searches to a folder of finished models."""

from functools import partial
from pathlib import Path

from study.cli.launching import describe_job, run_job
from study.cli.terminal import print_table, say
from study.cli.time_limit import time_limit
from study.comparison.selection import final_setting
from study.config.errors import InputError
from study.config.settings import Settings
from study.exporting.folder import check_not_another_studys
from study.exporting.retrained import RESULTS, write_retrained
from study.planning.inheritance import with_stored_task
from study.planning.plan import make_plan
from study.planning.reruns import open_retraining, rerun_job
from study.records.finding import connect, find
from study.records.trials import RETRAIN
from study.views.verdict_sections import heading_of, show_interval
from study.views.words import plural, show_settings
from study.workers.errors import LaunchError


def retrain(settings: Settings) -> None:
    with time_limit(settings):
        _retrain(settings)


def _retrain(settings: Settings) -> None:
    database, out = connect(settings), settings.out or Path("retrained")
    patiently = partial(database.patiently, notice=say)
    found = patiently(lambda: find(database, settings.name, one_name_for=settings))
    searches = {study.definition.optimizer: study for study in found if study.is_search}
    optimizers = settings.optimizer if "optimizer" in settings.model_fields_set else list(searches)
    if absent := [name for name in optimizers or settings.optimizer if name not in searches]:
        raise InputError(f"{found[0].short_name} has no search for {absent[0]}. Launch one first.")
    wanted = [searches[name] for name in optimizers]
    settings = with_stored_task(settings, wanted, optimizer=optimizers)
    plan = make_plan(settings, wanted[0].definition, test=True)
    finals = [patiently(partial(final_setting, database, search)) for search in wanted]
    studies = [patiently(partial(open_retraining, database, plan, search)) for search in wanted]
    for study in studies:
        check_not_another_studys(out / study.definition.optimizer, study.name, study.uid, RESULTS)

    runs = [(study, [setting]) for study, (_, setting) in zip(studies, finals, strict=True)]
    job, left = patiently(lambda: rerun_job(database, plan, RETRAIN, runs, settings.seeds))
    say("\n".join(describe_job(plan, job)))
    for name, (origin, setting) in zip(optimizers, finals, strict=True):
        say(f"Setting  {name}, {origin}: {show_settings(setting)}")
    if left:
        run_job(job, settings)
        if failed := patiently(lambda: rerun_job(database, plan, RETRAIN, runs, settings.seeds))[1]:
            raise LaunchError(f"{plural(failed, 'run')} failed twice. `status` has the details.")

    table = [["Optimizer", *map(heading_of, plan.task.metrics), "Weights"]]
    for study, (setting,) in runs:
        folder = out / study.definition.optimizer
        figures = patiently(partial(write_retrained, database, study, setting, settings.seeds, folder))
        cells = (show_interval(figures[metric], metric) for metric in plan.task.metrics)
        table.append([study.definition.optimizer, *cells, str(folder)])
    basis = f"Means over {settings.seeds} fresh seeds, with 95% intervals" if settings.seeds > 1 else "One fresh seed"
    say(f"\n{basis}, at the best validation epoch")
    print_table(table)
