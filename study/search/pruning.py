"""Which trials go on after a first look: those whose end is hardest to infer, or most promising.

The decision rests on recorded curves alone, so the analysis can infer the others' ends without bias.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from storage.trials import COUNTED, UNFINISHED
from study.analysis.sample import Sample
from study.analysis.surrogate.endings import Forecast, forecast_from, foretells
from study.records.trials import SEARCH, SURVEY, Trial, count
from study.search.allocation import Allocation, first_look

ALARMING = 0.06  # of the survey: these may have blown up, and then nothing foretells their end
BORROWED = 0.2  # of the search's whole runs, which those may take
DOUBTFUL = 0.3  # of the survey: the widest forecasts
PROMISING = 0.15  # of the survey: the best forecasts
ENOUGH_ALONE = 24  # whole runs: enough to infer ends from the settings, if the first look foretells nothing
GROWTH = 1.25  # of the finished trials, between fits


@dataclass(frozen=True, eq=False)
class _Knowledge:
    sample: Sample
    forecast: Forecast
    foretells: bool
    # Of each finished trial, as at the first look:
    alarms: np.ndarray
    hopes: np.ndarray
    widths: np.ndarray
    searched: np.ndarray


class Pruner:
    def __init__(self, allocation: Allocation, steps: Sequence[int]) -> None:
        """`steps` are those at which a whole trial reports."""
        self.allocation, self.epochs, self.epoch = allocation, steps[-1], steps[first_look(len(steps)) - 1]
        self.on_plateau = False  # the search has nothing more to gain
        self._known: _Knowledge | None = None
        self._learnt_from = 0
        self._history: Sequence[Trial] = ()
        self._went_on: set[int] = set()
        self._stopped: set[int] = set()

    def follow(self, history: Sequence[Trial]) -> bool:
        """Says whether it is time to `learn` again."""
        self._history, finished = history, count(history)
        due = finished >= max(self.allocation.least_to_forecast, GROWTH * self._learnt_from)
        return due and self.epoch < self.epochs and finished < self.allocation.n_trials - self.allocation.confirm

    def learn(self, sample: Sample) -> None:
        self._learnt_from = count(self._history)
        if forecast := forecast_from(sample, self.epoch, sample.scores[:, None]):
            seen = sample.only(np.flatnonzero([bool(curve) for curve in sample.curves] & ~sample.confirming))
            early = [{at: score for at, score in curve.items() if at <= self.epoch} or curve for curve in seen.curves]
            alarms, (hopes, fears) = forecast.signs.alarm(seen.positions, early), forecast.band(seen.positions, early).T
            shown = foretells(sample, self.epoch)
            self._known = _Knowledge(sample, forecast, shown, alarms, hopes, fears - hopes, seen.searched)

    def should_stop(self, trial: Trial, params: Mapping[str, Any], curve: Mapping[int, float]) -> bool:
        if max(curve) != self.epoch or trial.record.phase not in (SURVEY, SEARCH):
            return False
        known, goes_on = self._known, True
        if not math.isfinite(curve[self.epoch]):
            goes_on = False
        elif (
            known and trial.number >= self.allocation.anchors and all(axis.holds(params) for axis in known.sample.axes)
        ):
            scores = known.sample.curve_of(curve)
            position = known.sample.position_of(params)[None]
            ((hope, fear),) = known.forecast.band(position, [scores])
            if trial.record.phase == SEARCH:
                goes_on = self._search_goes_on(known, hope, trial.number)
            else:
                (own_alarm,) = known.forecast.signs.alarm(position, [scores])
                goes_on = self._survey_goes_on(known, own_alarm, hope, fear - hope)
        (self._went_on if goes_on else self._stopped).add(trial.number)
        return not goes_on

    def _survey_goes_on(self, known: _Knowledge, own_alarm: float, hope: float, width: float) -> bool:
        allocation, (whole, decided) = self.allocation, self._tally(SURVEY)
        if not known.foretells and whole < ENOUGH_ALONE:
            return True
        if own_alarm >= np.quantile(known.alarms, 1 - ALARMING):
            return whole < allocation.whole - (1 - BORROWED) * allocation.whole_searches
        # The others get only what the alarming ones are plainly leaving over, so more towards the end of the survey.
        progress = (decided - allocation.anchors) / max(allocation.survey - allocation.anchors, 1)
        spare = allocation.whole - allocation.whole_searches - allocation.anchors
        if whole - allocation.anchors >= spare * min(progress, 1) ** 2:
            return False
        if allocation.search < allocation.anchors and hope <= np.quantile(known.hopes, PROMISING):
            return True  # otherwise that is the search's job
        return width >= np.quantile(known.widths, 1 - DOUBTFUL)

    def _search_goes_on(self, known: _Knowledge, hope: float, number: int) -> bool:
        whole, decided = self._tally(SEARCH)
        # Earlier ones that other workers are still training have most likely gone on.
        earlier = (t for t in self._history[:number] if t.record.phase == SEARCH and t.state in UNFINISHED)
        unseen = sum(trial.number not in self._went_on | self._stopped for trial in earlier)
        whole, decided = whole + unseen, decided + unseen
        allowed = self.allocation.whole - self._tally(SURVEY)[0]
        # Spread over the search, since its later trials are better chosen.
        in_pace = whole < allowed * min((decided + 1) / max(self.allocation.search, 1), 1)
        hopeless = hope > np.median(known.hopes[~known.searched] if not known.searched.all() else known.hopes)
        return in_pace and not (self.on_plateau or (known.foretells and hopeless))

    def _tally(self, phase: str) -> tuple[int, int]:
        """How many of a phase's trials went on, and how many have been looked at, as far as this worker knows."""
        trials = [trial for trial in self._history if trial.record.phase == phase and trial.state != "FAIL"]
        whole = sum(max(trial.curve, default=0) > self.epoch or trial.number in self._went_on for trial in trials)
        if (
            phase == SURVEY
        ):  # with many in flight, more go on before any has ended; the later ones must not pay for that
            unjudged = next((i for i, t in enumerate(trials) if t.state == "PRUNED" or t.number in self._stopped), 0)
            whole -= max(min(unjudged, whole) - max(ENOUGH_ALONE, self.allocation.anchors), 0)
        looked_at = self._went_on | self._stopped
        return whole, sum(trial.state in COUNTED or trial.number in looked_at for trial in trials)
