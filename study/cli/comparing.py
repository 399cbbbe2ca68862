"""A comparison's three stages: tune every optimizer alike, choose on validation, and only then read the test split."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from storage import trials
from storage.database import Database
from study.cli.launching import describe_job, describe_study, run_job
from study.cli.terminal import print_table, say
from study.comparison.selection import choose, find_finalists
from study.comparison.verdict import Verdict, store_verdict
from study.config.settings import Settings
from study.planning.inheritance import inherit, searches_to_compare, spaces_to_compare
from study.planning.plan import Plan, make_plan
from study.planning.reruns import open_reruns, rerun_job
from study.planning.studies import OpenStudy, open_studies, search_job, stored_definition
from study.records.finding import connect, load
from study.records.studies import Comparison, OurStudy
from study.records.trials import SELECTION, VERDICT
from study.views.cards import save_figures
from study.views.verdict_sections import verdict_sections
from study.views.words import plural


def compare(settings: Settings) -> None:
    database = connect(settings)
    patiently = partial(database.patiently, notice=say)
    searches = patiently(lambda: searches_to_compare(database, settings))
    settings = patiently(partial(inherit, database, settings, searches))
    with_test = make_plan(settings, stored_definition(database, settings.study_name, say), test=True)
    plan = replace(with_test, data=replace(with_test.data, test=None))

    opened = open_studies(database, plan, spaces_to_compare(settings, searches), say)
    job = search_job(database, plan, opened)
    say("\n".join([*describe_job(plan, job), *map(describe_study, opened), _cost(database, settings, opened)]))
    if not run_job(job, settings):
        return

    competitors = []
    for search in (each.study for each in opened):
        reruns = patiently(partial(open_reruns, database, with_test, search))
        competitors.append(patiently(partial(find_finalists, database, search, reruns, settings.top)))
    baselines = [c.optimizer for c in competitors if c.is_baseline]
    undecided = [
        c
        for c in competitors
        if len(c.finalists) > 1 or (c.is_baseline and len(baselines) > 1 and not settings.reference)
    ]
    finalists = [(c.reruns, list(c.finalists.values())) for c in undecided]
    if not _rerun(database, plan, SELECTION, finalists, settings.selection_seeds):
        return
    scores, choices = {}, {}
    for competitor in competitors:
        chosen = patiently(partial(choose, database, competitor, settings.selection_seeds, settings.untuned))
        scores[competitor.optimizer], choices[competitor.optimizer] = chosen

    winners = [(c.reruns, [choices[c.optimizer].tuned, *([c.untuned] * settings.untuned)]) for c in competitors]
    if not _rerun(database, with_test, VERDICT, winners, settings.seeds):
        return
    assert with_test.data.test
    comparison = Comparison(
        budget=settings.n_trials,
        seeds=settings.seeds,
        test_examples=with_test.data.test.size,
        reference=settings.reference or min(baselines, key=scores.__getitem__),
        reference_given=bool(settings.reference),
        choices=choices,
    )
    verdict = patiently(lambda: store_verdict(database, competitors[0].reruns, comparison))
    _show(database, verdict, [each.study for each in opened])


def _cost(database: Database, settings: Settings, opened: list[OpenStudy]) -> str:
    reruns = (settings.top + 1) * settings.selection_seeds + (1 + settings.untuned) * settings.seeds
    with database.reading() as connection:
        paces = [(trials.recent_rate(connection, o.study) or 0) * o.study.record.optimizer.passes for o in opened]
    passes = sum((o.left + reruns) * o.study.record.optimizer.passes for o in opened)
    duration = ""
    if any(paces):
        duration = f", or roughly {timedelta(minutes=round(passes / max(paces)) or 1)} at the search's pace"
    tuning = plural(sum(o.left for o in opened), "trial")
    return f"Cost     {tuning} of tuning, then at most {reruns * len(opened)} reruns{duration}; stored ones are reused"


def _rerun(
    database: Database, plan: Plan, phase: str, wanted: list[tuple[OurStudy, list[dict[str, Any]]]], repeats: int
) -> bool:
    job, runs = database.patiently(lambda: rerun_job(database, plan, phase, wanted, repeats), say)
    if not runs:
        return True
    say(f"\n{phase.capitalize()}: {plural(runs, 'run')} on {plural(repeats, 'fresh seed')}")
    return run_job(job, plan.settings)


def _show(database: Database, verdict: Verdict, searches: list[OurStudy]) -> None:
    sections = verdict_sections(verdict)
    for section in sections:
        say("\n".join(["", section.title, *section.sentences]))
        print_table(section.table)
    figures = {key: figure for section in sections for key, figure in section.figures.items()}
    for stored, study in zip(searches, load(database, searches), strict=True):
        with database.exclusively(f"figures of {stored.uid}", wait=120), database.translating_errors():
            save_figures(study, figures)
