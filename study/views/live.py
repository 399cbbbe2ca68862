"""Each study's answer and cards as its trials now stand. Nothing is written."""

import threading
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace

import optuna

from storage.studies import StoredStudy
from study.analysis import analyse, each_objective
from study.analysis.answer import answer_of
from study.records.studies import LaunchedStudy, Recommendation, recognise
from study.views.cards import OURS, are_current, draw_cards
from study.views.sections import Section, answer_section, count_finished

REST = 4  # times as long as an analysis took, before the next of that study: training needs the cores


@dataclass(frozen=True)
class Current:
    trials: int
    answers: list[Recommendation]  # for each objective
    sections: list[Section]
    cards: dict[str, str] | None = None  # None if the saved ones will do
    rests_until: float = 0


@dataclass
class _Followed:
    latest: Current | None = None
    coming: Future[Current] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class LiveAnalyses:
    def __init__(self) -> None:
        self.one_at_a_time = threading.Lock()
        self._studies: dict[int, _Followed] = {}

    def forget(self) -> None:
        self._studies = {}

    def of(self, study: optuna.Study, seconds: float | None) -> Current | None:
        """It waits that long for a new analysis, and otherwise gives the last one, if there is one."""
        finished, followed = count_finished(study), self._studies.setdefault(study._study_id, _Followed())
        with followed.lock:
            if followed.coming and followed.coming.done():
                done, followed.coming = followed.coming, None
                followed.latest = done.result()
            latest = followed.latest
            if latest and latest.trials == finished and latest.cards is not None:
                return latest
            if saved := _saved(study, finished):
                return saved
            if not followed.coming and (latest is None or time.monotonic() >= latest.rests_until):
                followed.coming = Future()
                # A daemon, unlike a pool's thread, so that Ctrl-C need not wait for it.
                threading.Thread(target=self._analyse, args=(study, finished, followed.coming), daemon=True).start()
            coming = followed.coming
        return coming.result() if coming and wait([coming], seconds).done else latest

    def _analyse(self, whole: optuna.Study, finished: int, future: Future[Current]) -> None:
        try:
            with self.one_at_a_time:
                began, answers, sections, cards = time.monotonic(), [], [], {}
                for index, study in enumerate(singles := each_objective(whole)):
                    analysis = analyse(study)
                    answers.append(answer_of(analysis, finished))
                    section = answer_section(study, answers[-1])
                    sections.append(
                        section if len(singles) == 1 else replace(section, title=f"{study.study_name}. {section.title}")
                    )
                    for key, card in draw_cards(study, analysis, finished, named=len(singles) > 1).items():
                        cards[key.replace(OURS, f"{OURS}objective-{index}-") if index else key] = card
                now = time.monotonic()
                future.set_result(Current(finished, answers, sections, cards, now + REST * (now - began)))
        except Exception as error:
            future.set_exception(error)


def _saved(study: optuna.Study, finished: int) -> Current | None:
    stored = recognise(StoredStudy(study._study_id, study.study_name, True, study.user_attrs))
    if isinstance(stored, LaunchedStudy) and (answer := stored.record.recommendation):
        system_attrs = study._storage.get_study_system_attrs(stored.id)
        if are_current(stored, system_attrs, finished):
            return Current(finished, [answer], [answer_section(study, answer)])
    return None
