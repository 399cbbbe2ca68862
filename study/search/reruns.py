"""Given settings on given seeds, as a schedule that the workers follow like any search."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from objectives.cache import digest
from study.records.studies import OurStudy
from study.records.trials import RETRAIN, SELECTION, VERDICT, Trial, TrialRecord, is_in_hand, new_trial

_STREAMS = {SELECTION: 1, VERDICT: 2, RETRAIN: 3}  # a search's seeds are in stream 0
ATTEMPTS = 2


def rerun_key(stage: str, hyperparameters: Mapping[str, Any], repeat: int) -> str:
    return digest(stage, sorted(hyperparameters.items()), repeat)


@dataclass
class Reruns:
    """Repeat `i` of a stage has the same initial weights and batches under every optimizer."""

    stage: str
    settings: Sequence[dict[str, Any]]
    repeats: int
    seed: int
    first: int = 0  # the first trial of this attempt: earlier failures may have been mended since
    n_trials: int = 0  # the study's total once these are done

    def __post_init__(self) -> None:
        pairs = ((settings, repeat) for settings in self.settings for repeat in range(self.repeats))
        self._wanted = {rerun_key(self.stage, *pair): pair for pair in pairs}

    def example(self) -> dict[str, Any]:
        return self.settings[0]

    def missing(self, history: Sequence[Trial], or_in_hand: bool = False) -> list[str]:
        present = {t.record.rerun for t in history if t.state == "COMPLETE" or (or_in_hand and is_in_hand(t))}
        failures = Counter(trial.record.rerun for trial in history[self.first :] if trial.state == "FAIL")
        return [key for key in self._wanted if key not in present and failures[key] < ATTEMPTS]

    def is_done(self, history: Sequence[Trial]) -> bool:
        return not self.missing(history)

    def learn(self, history: Sequence[Trial]) -> bool:
        return False

    def should_stop(self, trial: Trial, curve: Mapping[int, float]) -> bool:
        return False

    def owns(self, trial: Trial) -> bool:
        return trial.record.rerun in self._wanted

    def enqueued(self, history: Sequence[Trial]) -> list[Trial]:
        return []

    def fill(self, enqueued: Trial) -> Trial:
        raise ValueError("reruns are not enqueued")

    def room(self, history: Sequence[Trial]) -> int:
        return len(self.missing(history, or_in_hand=True))

    def propose(self, history: Sequence[Trial], count: int) -> list[Trial]:
        proposed = []
        for number, key in enumerate(self.missing(history, or_in_hand=True)[:count], len(history)):
            settings, repeat = self._wanted[key]
            seed = (self.seed, _STREAMS[self.stage], repeat)
            record = TrialRecord(phase=self.stage, rerun=key, hyperparameters=settings, seed=seed)
            proposed.append(new_trial(number, record))
        return proposed


def results_of(
    history: Sequence[Trial], study: OurStudy, stage: str, settings: Mapping[str, Any], repeats: int
) -> list[Trial]:
    """The reruns of one setting, in the order of their seeds. One that only ever failed counts as guessing."""
    guessing = {"diverged": True, "capped": True, **study.record.guesses}
    ended = {
        trial.record.rerun: replace(
            trial, value=study.definition.guess, record=trial.record.model_copy(update=guessing)
        )
        for trial in history
        if trial.state == "FAIL" and study.record.guesses
    }
    ended |= {trial.record.rerun: trial for trial in history if trial.state == "COMPLETE"}
    keys = (rerun_key(stage, settings, repeat) for repeat in range(repeats))
    return [ended[key] for key in keys if key in ended]
