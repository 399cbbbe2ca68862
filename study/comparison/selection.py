"""Each optimizer's finalists, and the choice among them on validation."""

from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from storage.database import Database
from study.analysis import TooFewTrialsError, analyse
from study.analysis.model import survey_values
from study.comparison.verdict import compared_setting
from study.config.errors import InputError
from study.records import studies
from study.records.frozen import snapshot
from study.records.progress import read_progress
from study.records.studies import Choice, Finalist, OurStudy
from study.records.trials import CONFIRM, SELECTION, SURVEY, count, read_history
from study.search.reruns import results_of


@dataclass(frozen=True)
class Competitor:
    search: str  # its uid
    reruns: OurStudy
    finalists: dict[str, dict[str, Any]]  # hyperparameters, by where they came from
    untuned: dict[str, Any]
    survey: list[float]
    trials: int  # that its finalists were found among
    seen: dict[str, float]  # what the search saw of each finalist

    @property
    def optimizer(self) -> str:
        return self.reruns.definition.optimizer

    @property
    def is_baseline(self) -> bool:
        return self.reruns.record.optimizer.baseline


def find_finalists(database: Database, search: OurStudy, reruns: OurStudy, top: int) -> Competitor:
    with database.reading() as connection:
        history, search = read_history(connection, search), studies.reread(connection, search)
    complete = [
        (trial.value, trial)
        for trial in history
        if trial.state == "COMPLETE"
        and trial.value is not None
        and trial.record.hyperparameters
        and trial.record.phase != CONFIRM
    ]
    if not complete:
        raise InputError(f"{search.name} has no complete trial to rerun")
    complete.sort(key=lambda pair: pair[0], reverse=not search.minimize)
    finalists = {f"trial {trial.number}": trial.record.hyperparameters or {} for _, trial in complete[:top]}
    if recommended := _recommended(database, search, reruns, basis=(search.uid, len(history))):
        finalists["recommended"] = recommended
    distinct = {origin: h for i, (origin, h) in enumerate(finalists.items()) if h not in list(finalists.values())[:i]}
    survey = [value for value, trial in complete if trial.record.phase == SURVEY]
    if any(trial.state == "PRUNED" and trial.record.phase == SURVEY for trial in history):
        with suppress(TooFewTrialsError):
            survey = survey_values(snapshot(database, search))
    seen = {f"trial {trial.number}": value for value, trial in complete[:top]}
    if (stored := search.record.recommendation) and stored.expected and stored.hyperparameters == recommended:
        seen["recommended"] = stored.expected.value
    return Competitor(search.uid, reruns, distinct, _untuned(search), survey, count(history), seen)


def final_setting(database: Database, search: OurStudy) -> tuple[str, dict[str, Any]]:
    """Where it comes from, and its hyperparameters."""
    with database.reading() as connection:
        compared, progress = compared_setting(connection, search), read_progress(connection, search)
    if compared is not None:
        return "chosen by compare", compared
    stored = search.record.recommendation
    if stored and stored.expected and stored.trials == progress.finished:
        return "recommended", stored.hyperparameters
    if recommended := _analysed(database, search):
        return "recommended", recommended
    if progress.best is None or progress.best.capped:
        raise InputError(f"{search.name} has no trial that beat guessing, so there is no setting to retrain")
    return f"from trial {progress.best.number}, the best of too few for advice", progress.best.hyperparameters


def _analysed(database: Database, search: OurStudy) -> dict[str, Any] | None:
    """The hyperparameters that a new analysis recommends."""
    params = analyse(snapshot(database, search)).recommended if search.space.tuned else None
    return search.record.optimizer.hyperparameters(search.space, params) if params else None


def _untuned(search: OurStudy) -> dict[str, Any]:
    """The optimizer's usual settings, under the study's weight decay and switches."""
    optimizer, space = search.record.optimizer, search.space
    if search.definition.optimizer_class:
        return dict(space.fixed)
    shared = [name for name in ("weight_decay", *optimizer.switches) if name in space.tuned | space.fixed]
    return optimizer.untuned | {name: space.fixed.get(name, optimizer.untuned.get(name, 0.0)) for name in shared}


def _recommended(
    database: Database, search: OurStudy, reruns: OurStudy, basis: tuple[str, int]
) -> dict[str, Any] | None:
    """Stored, so that another machine's rounding cannot make it a new setting to train."""
    finalist = reruns.record.recommended
    if finalist is None or finalist.basis != basis:
        finalist = Finalist(basis=basis, hyperparameters=_analysed(database, search))
        with database.writing(lock=reruns.uid) as connection:
            studies.update(connection, reruns, recommended=finalist)
    return finalist.hyperparameters


def choose(database: Database, competitor: Competitor, repeats: int, untuned: bool) -> tuple[float, Choice]:
    """The best finalist's mean validation value, lower being better, and the choice of it."""
    with database.reading() as connection:
        history = read_history(connection, competitor.reruns)
    sign = competitor.reruns.record.metric.sign
    score, origin = min(
        (
            sign
            * fmean(
                [run.value or 0 for run in results_of(history, competitor.reruns, SELECTION, settings, repeats)] or [0]
            ),
            origin,
        )
        for origin, settings in competitor.finalists.items()
    )
    return score, Choice(
        origin=origin,
        tuned=competitor.finalists[origin],
        untuned=competitor.untuned if untuned else None,
        survey=competitor.survey,
        search_value=competitor.seen.get(origin),
        search=competitor.search,
    )
