"""Which trials go on after a first look: those whose end is most promising, or hardest to infer.

The decision rests on recorded curves alone, so the analysis can infer the others' ends without bias.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from storage.trials import COUNTED
from study.analysis.sample import Sample
from study.analysis.surrogate.endings import Forecast, forecast_from
from study.records.trials import CONFIRM, SEARCH, SURVEY, Trial
from study.search.allocation import Allocation, first_look

LEAST_SKILL = 0.2  # R² on left-out trials: a forecast below it has not shown that ends can be inferred
SEARCH_CLAIM = 0.65  # of the whole runs beyond the anchors: what the survey leaves for the search
MOST_SHARE = 0.8  # of the search's trials go on, since some always fall over a cliff
LEAST_PEERS = 8
GROWTH = 1.2  # of the finished trials, between fits


class Pruner:
    def __init__(self, allocation: Allocation, epochs: int) -> None:
        self.allocation, self.epochs, self.epoch = allocation, epochs, first_look(epochs)
        self.on_plateau = False  # the search has nothing more to gain
        self._known: tuple[Sample, Forecast, np.ndarray] | None = None  # with each finished trial's band
        self._finished = 0
        self._went_on: set[int] = set()
        self._history: Sequence[Trial] = ()

    def wants_to_learn(self, history: Sequence[Trial]) -> bool:
        self._history = history
        finished = sum(trial.state in COUNTED for trial in history)
        due = finished >= max(self.allocation.anchors - 2, GROWTH * self._finished) and self.epoch < self.epochs
        return due and any(self._undecided(phase) for phase in (SURVEY, SEARCH))

    def learn(self, sample: Sample) -> None:
        self._finished = sample.census.complete + sample.census.stopped
        if forecast := forecast_from(sample, self.epoch, sample.scores[:, None]):
            seen = sample.only(np.flatnonzero([bool(curve) for curve in sample.curves] & ~sample.confirming))
            self._known = seen, forecast, forecast.band(seen.positions, list(seen.curves))

    def should_stop(self, trial: Trial, params: Mapping[str, Any], curve: Mapping[int, float]) -> bool:
        if max(curve) != self.epoch or trial.record.phase not in (SURVEY, SEARCH):
            return False
        if not (
            stop := self._known is not None
            and trial.number >= self.allocation.anchors
            and self._judge(trial, params, curve)
        ):
            self._went_on.add(trial.number)
        return stop

    def _judge(self, trial: Trial, params: Mapping[str, Any], curve: Mapping[int, float]) -> bool:
        assert self._known
        sample, forecast, bands = self._known
        allocation, phase = self.allocation, trial.record.phase
        left = allocation.whole - sum(self._is_whole(other) for other in self._history)
        if left <= 0 or (phase == SEARCH and self.on_plateau):
            return True
        if forecast.skill < LEAST_SKILL:
            return False
        ((hope, fear),) = forecast.band(sample.position_of(params)[None], [sample.curve_of(curve)])
        if phase == SEARCH:
            peers = bands[sample.searched, 0]
            peers = peers if len(peers) >= LEAST_PEERS else np.sort(bands[:, 0])[: 2 * LEAST_PEERS]
            return bool(hope > np.quantile(peers, min(left / self._undecided(SEARCH), MOST_SHARE)))
        left -= min(self._undecided(SEARCH), round(SEARCH_CLAIM * (allocation.whole - allocation.anchors)))
        share = min(left / self._undecided(SURVEY), 1) / 2  # for each of the two reasons
        if share <= 0:
            return True
        promising = hope <= np.quantile(bands[:, 0], share)
        doubtful = fear - hope >= np.quantile(bands[:, 1] - bands[:, 0], 1 - share)
        return not (promising or doubtful)

    def _is_whole(self, trial: Trial) -> bool:
        trained = len(trial.curve) > self.epoch or (trial.number in self._went_on and trial.state != "FAIL")
        return trained and trial.record.phase != CONFIRM

    def _undecided(self, phase: str) -> int:
        planned = self.allocation.survey if phase == SURVEY else self.allocation.search
        of_phase = [trial for trial in self._history if trial.record.phase == phase]
        decided = sum(trial.state in COUNTED or trial.number in self._went_on for trial in of_phase)
        in_training = sum(
            trial.state not in (*COUNTED, "FAIL") and trial.number not in self._went_on for trial in of_phase
        )
        return max(planned - decided, in_training)
