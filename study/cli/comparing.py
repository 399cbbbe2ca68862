"""A comparison's three stages: tune every optimizer alike, choose on validation, and only then read the test split."""

import json
import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from storage import counts
from storage.database import Database
from storage.studies import check_exists
from study.cli.launching import describe_job, describe_study, run_job
from study.cli.terminal import print_table, say
from study.cli.time_limit import time_limit
from study.comparison.selection import Competitor, choose, find_finalists
from study.comparison.verdict import Verdict, store_verdict
from study.config.settings import Settings
from study.exporting.verdict import verdict_json
from study.planning.inheritance import inherit, searches_to_compare, spaces_to_compare
from study.planning.plan import Plan, make_plan
from study.planning.reruns import open_reruns, rerun_job
from study.planning.studies import OpenStudy, open_studies, search_job, stored_definition
from study.records.finding import connect
from study.records.studies import Comparison, OurStudy
from study.records.trials import SELECTION, VERDICT
from study.views.cards import save_verdict_cards
from study.views.verdict_sections import verdict_sections
from study.views.words import plural
from study.workers.errors import LaunchError


def compare(settings: Settings) -> None:
    # Under --json, the verdict alone goes to the standard output.
    verdict = None
    with redirect_stdout(sys.stderr) if settings.as_json else nullcontext(), time_limit(settings):
        verdict = _compare(connect(settings), settings)
    if verdict and settings.as_json:
        say(json.dumps(verdict_json(verdict), indent=2))


def _tune(database: Database, given: Settings) -> tuple[Plan, list[OpenStudy], list[Competitor]]:
    patiently = partial(database.patiently, notice=say)
    searches = patiently(lambda: searches_to_compare(database, given))
    settings = patiently(partial(inherit, database, given, searches))
    with_test = make_plan(settings, stored_definition(database, settings.study_name, say), test=True)
    plan = _without_test(with_test)
    opened = open_studies(database, plan, spaces_to_compare(settings, searches), say)
    job = search_job(database, plan, opened)
    studies = [describe_study(each.study.name, each.search, each.left) for each in opened]
    say("\n".join([*describe_job(plan, job), *studies, patiently(partial(_cost, database, settings, opened))]))
    run_job(job, settings)
    competitors = []
    for search in (each.study for each in opened):
        reruns = patiently(partial(open_reruns, database, with_test, search))
        competitors.append(patiently(partial(find_finalists, database, search, reruns, settings.top)))
    if max(competitor.trials for competitor in competitors) > settings.n_trials:
        say("\nAnother launch has added trials, so every optimizer gets as many.")
        return _tune(database, given)
    return with_test, opened, competitors


def _without_test(plan: Plan) -> Plan:
    return replace(plan, data=replace(plan.data, test=None))


def _compare(database: Database, given: Settings) -> Verdict:
    patiently = partial(database.patiently, notice=say)
    with_test, opened, competitors = _tune(database, given)
    settings, plan = with_test.settings, _without_test(with_test)
    baselines = [c.optimizer for c in competitors if c.is_baseline]
    undecided = [
        c
        for c in competitors
        if len(c.finalists) > 1 or (c.is_baseline and len(baselines) > 1 and not settings.reference)
    ]
    finalists = [(c.reruns, list(c.finalists.values())) for c in undecided]
    _rerun(database, plan, SELECTION, finalists, settings.selection_seeds)
    scores, choices = {}, {}
    for competitor in competitors:
        chosen = patiently(partial(choose, database, competitor, settings.selection_seeds, settings.untuned))
        scores[competitor.optimizer], choices[competitor.optimizer] = chosen

    winners = [(c.reruns, [choices[c.optimizer].tuned, *([c.untuned] * settings.untuned)]) for c in competitors]
    _rerun(database, with_test, VERDICT, winners, settings.seeds)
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
    return verdict


def _cost(database: Database, settings: Settings, opened: list[OpenStudy]) -> str:
    reruns = (settings.top + 1) * settings.selection_seeds + (1 + settings.untuned) * settings.seeds
    with database.reading() as connection:
        paces = [(counts.recent_rate(connection, o.study) or 0) * o.study.record.optimizer.passes for o in opened]
    passes = sum((o.left + reruns) * o.study.record.optimizer.passes for o in opened)
    duration = ""
    if any(paces):
        duration = f", or roughly {timedelta(minutes=round(passes / max(paces)) or 1)} at the search's pace"
    tuning = plural(sum(o.left for o in opened), "trial")
    return f"Cost     {tuning} of tuning, then at most {reruns * len(opened)} reruns{duration}; stored ones are reused"


def _rerun(
    database: Database, plan: Plan, phase: str, wanted: list[tuple[OurStudy, list[dict[str, Any]]]], repeats: int
) -> None:
    job, runs = database.patiently(lambda: rerun_job(database, plan, phase, wanted, repeats), say)
    if runs:
        say(f"\n{phase.capitalize()}: {plural(runs, 'run')} on {plural(repeats, 'fresh seed')}")
        run_job(job, plan.settings)
        _, failed = database.patiently(lambda: rerun_job(database, plan, phase, wanted, repeats), say)
        if failed >= repeats * sum(len(settings) for _, settings in wanted):
            raise LaunchError("every rerun failed. `status` has the details.")


def _show(database: Database, verdict: Verdict, searches: list[OurStudy]) -> None:
    sections = verdict_sections(verdict)
    say(f"\n{verdict.name}: verdict")
    for section in sections:
        say("\n".join(["", section.title, *section.sentences]))
        print_table(section.table)
    figures = {key: figure for section in sections for key, figure in section.figures.items()}

    def save(study: OurStudy) -> None:
        with database.writing(lock=f"figures of {study.uid}") as connection:
            check_exists(connection, study)
            save_verdict_cards(connection, study, figures, verdict.comparison.budget)

    for study in searches:
        database.patiently(partial(save, study), say)
    database.flush()
