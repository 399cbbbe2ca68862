"""A comparison's three stages: tune every optimizer alike, choose on validation, and only then read the test split."""

from dataclasses import dataclass, replace
from datetime import timedelta
from statistics import fmean
from typing import Any

from objectives.data.splits import fingerprint
from objectives.spaces import METHODS
from storage import studies, trials
from storage.database import Database
from storage.studies import StoredStudy
from storage.trials import COUNTED, Trial
from study.analysis import analyse
from study.catalogue import RERUNS, connect, find, is_ours, is_search, load, name_of
from study.comparison.inheritance import inherit, spaces_to_compare
from study.comparison.reruns import SELECTION, VERDICT, Reruns, results_of
from study.comparison.sections import verdict_sections
from study.comparison.verdict import read_history, read_verdict
from study.config.settings import Settings
from study.enrolment import Enrolled, enrol, find_or_create, search_job, stored_definition
from study.errors import InputError, LaunchError
from study.preparation import Prepared, describe_job, prepare
from study.terminal import plural, print_table, say
from study.tuning import deadline, describe_study
from study.views.cards import save_figures
from study.workers.job import Assignment
from study.workers.supervisor import supervise


@dataclass(frozen=True)
class Contender:
    optimizer: str
    reruns: StoredStudy
    finalists: dict[str, dict[str, Any]]  # hyperparameters, by where they came from
    untuned: dict[str, Any]
    search_best: float
    survey: list[float]


def compare(settings: Settings) -> None:
    database = connect(settings)
    searches = _searches(database, settings)
    finished = {study.id: sum(t.state in COUNTED for t in _history(database, study)) for study in searches}
    settings = inherit(settings, searches, finished)
    name = settings.study_name
    with_test = prepare(settings, stored_definition(database, name), test=True)
    prepared = replace(with_test, data=replace(with_test.data, test=None))

    enrolled = enrol(database, name, prepared, spaces_to_compare(settings, searches))
    job = search_job(database, prepared, enrolled)
    say("\n".join([*describe_job(prepared, job), *map(describe_study, enrolled), _cost(database, settings, enrolled)]))
    if not supervise(job, deadline(settings)):
        return

    contenders = [_contender(database, with_test, e) for e in enrolled]
    baselines = [c.optimizer for c in contenders if METHODS[c.optimizer].baseline]
    undecided = [c for c in contenders if len(c.finalists) > 1 or (c.optimizer in baselines and len(baselines) > 1)]
    finalists = [(c, list(c.finalists.values())) for c in undecided]
    if not _rerun(database, prepared, SELECTION, finalists, settings.selection_seeds):
        return
    ranked = {c.optimizer: _best_finalist(database, c, settings.selection_seeds) for c in contenders}
    choices: dict[str, dict[str, Any]] = {
        c.optimizer: {
            "origin": ranked[c.optimizer][1],
            "tuned": c.finalists[ranked[c.optimizer][1]],
            "untuned": c.untuned if settings.untuned else None,
            "search_best": c.search_best,
            "survey": c.survey,
        }
        for c in contenders
    }

    winners = [(c, [choices[c.optimizer]["tuned"], *([c.untuned] * settings.untuned)]) for c in contenders]
    if not _rerun(database, with_test, VERDICT, winners, settings.seeds):
        return
    assert with_test.data.test
    plan = {"budget": settings.n_trials, "seeds": settings.seeds, "test_examples": len(with_test.data.test.y)}
    _conclude(
        database, enrolled, contenders, plan | {"reference": min(baselines, key=ranked.__getitem__), "choices": choices}
    )


def _searches(database: Database, settings: Settings) -> list[StoredStudy]:
    # Told on what data, which optimizers and how many trials, it can start from nothing.
    from_nothing = {"dataset", "optimizer", "n_trials"} <= settings.model_fields_set
    if from_nothing and stored_definition(database, settings.study_name) is None:
        return []
    name = settings.study_name if from_nothing else settings.name
    found = database.patiently(lambda: find(database, name, one_name_for=settings), say)
    return [study for study in find(database, name_of(found[0])) if is_search(study)]


def _cost(database: Database, settings: Settings, enrolled: list[Enrolled]) -> str:
    reruns = (settings.top + 1) * settings.selection_seeds + (1 + settings.untuned) * settings.seeds
    with database.reading() as connection:
        paces = [(trials.recent_rate(connection, e.study) or 0) * METHODS[e.optimizer].passes for e in enrolled]
    passes = sum((e.left + reruns) * METHODS[e.optimizer].passes for e in enrolled)
    duration = (
        f", or roughly {timedelta(minutes=round(passes / max(paces)) or 1)} at the search's pace" if any(paces) else ""
    )
    tuning = plural(sum(e.left for e in enrolled), "trial")
    return (
        f"Cost     {tuning} of tuning, then at most {reruns * len(enrolled)} reruns{duration}; stored ones are reused"
    )


def _contender(database: Database, prepared: Prepared, enrolled: Enrolled) -> Contender:
    search, space, top = enrolled.study, enrolled.search.space, prepared.settings.top
    assert prepared.data.test
    test = fingerprint(prepared.data.test)

    def open_reruns() -> tuple[StoredStudy, list[Trial]]:
        with database.writing(lock=studies.LOCK) as connection:
            study = find_or_create(connection, search.name + RERUNS, prepared, enrolled.optimizer, {"test_data": test})
            return study, read_history(connection, search)

    reruns, history = database.patiently(open_reruns, say)
    if reruns.attrs["test_data"] != test:
        raise InputError(
            f"the test split is not the one that {reruns.name} used. Restore it, or choose another --name."
        )
    complete = [
        (t.value, t) for t in history if t.state == "COMPLETE" and t.value is not None and "hyperparameters" in t.attrs
    ]
    if not complete:
        raise LaunchError(f"{search.name} has no complete trial to rerun")
    complete.sort(key=lambda pair: pair[0], reverse=not search.minimize)
    finalists = {f"trial {trial.number}": trial.attrs["hyperparameters"] for _, trial in complete[:top]}
    if recommended := _recommended(database, enrolled, reruns, basis=[search.uid, len(history)]):
        finalists["recommended"] = recommended
    distinct = {origin: h for i, (origin, h) in enumerate(finalists.items()) if h not in list(finalists.values())[:i]}
    shared = {
        key: space.fixed.get(key, 0.0) for key in ("weight_decay", "safeguard") if key in space.tuned | space.fixed
    }
    survey = [value for value, trial in complete if trial.attrs["phase"] == "survey"]
    return Contender(
        enrolled.optimizer, reruns, distinct, METHODS[enrolled.optimizer].untuned | shared, complete[0][0], survey
    )


def _recommended(
    database: Database, enrolled: Enrolled, reruns: StoredStudy, basis: list[Any]
) -> dict[str, Any] | None:
    """Stored, so that another machine's rounding cannot make it a new setting to train."""
    if reruns.attrs.get("recommended", {}).get("basis") != basis:
        space = enrolled.search.space
        params = analyse(*load(database, [enrolled.study])).recommended if space.tuned else None
        found = {"basis": basis, "hyperparameters": params and space.hyperparameters(params)}
        reruns = database.patiently(lambda: _set_attrs(database, reruns, {"recommended": found}), say)
    return reruns.attrs["recommended"]["hyperparameters"]


def _set_attrs(database: Database, study: StoredStudy, attrs: dict[str, Any]) -> StoredStudy:
    with database.writing(lock=study.uid) as connection:
        return studies.set_attrs(connection, study, attrs)


def _history(database: Database, study: StoredStudy) -> list[Trial]:
    def read() -> list[Trial]:
        with database.reading() as connection:
            return read_history(connection, study)

    return database.patiently(read, say)


def _rerun(
    database: Database,
    prepared: Prepared,
    stage: str,
    wanted: list[tuple[Contender, list[dict[str, Any]]]],
    repeats: int,
) -> bool:
    agendas = []
    for contender, settings in wanted:
        agenda, history = Reruns(stage, settings, repeats, prepared.settings.seed), _history(database, contender.reruns)
        if left := len(agenda.missing(history)):
            agenda.n_trials = left + sum(trial.state == "COMPLETE" for trial in history)
            agendas.append((contender, agenda, left))
    if not (total := sum(left for _, _, left in agendas)):
        return True
    say(f"\n{stage.capitalize()}: {plural(total, 'run')} on {plural(repeats, 'fresh seed')}")
    # At least as for the search, whose compiled steps are then found in the cache.
    size = max(prepared.settings.n_trials, repeats)
    assignments = [Assignment(c.reruns, c.optimizer, a, prepared.strategy(c.optimizer, size)) for c, a, _ in agendas]
    return supervise(prepared.job(database, assignments, total), deadline(prepared.settings))


def _best_finalist(database: Database, contender: Contender, repeats: int) -> tuple[float, str]:
    """Its mean validation value, lower being better, and its origin."""
    history, sign = _history(database, contender.reruns), 1 if contender.reruns.minimize else -1
    return min(
        (sign * fmean([run.value or 0 for run in results_of(history, SELECTION, settings, repeats)] or [0]), origin)
        for origin, settings in contender.finalists.items()
    )


def _conclude(database: Database, enrolled: list[Enrolled], contenders: list[Contender], plan: dict[str, Any]) -> None:
    name = name_of(enrolled[0].study)

    def store() -> Any:
        with database.writing(lock=studies.LOCK) as connection:
            for study in studies.read_all(connection):
                if is_ours(study) and name_of(study) == name and study.attrs.get("comparison"):
                    studies.set_attrs(connection, study, {"comparison": None})
            studies.set_attrs(connection, contenders[0].reruns, {"comparison": plan})
            return read_verdict(connection, name)

    sections = verdict_sections(database.patiently(store, say))
    for section in sections:
        say("\n".join(["", section.title, *section.sentences]))
        print_table(section.table)
    figures = {key: figure for section in sections for key, figure in section.figures.items()}
    for stored, study in zip(enrolled, load(database, [e.study for e in enrolled]), strict=True):
        with database.exclusively(f"figures of {stored.study.uid}", wait=120), database.translating_errors():
            save_figures(study, figures)
