"""Stops a search trial once the study's own survey shows that it will not be among the best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from study.records.studies import StudyRecord
from study.records.trials import SURVEY, Trial

MIN_CURVES = 10
TOP = 10  # twice the five that must survive: some places are the survey's, and a winner is often a late surprise
MIN_RANK_CORRELATION = 0.85  # with the final value; below it, an epoch says too little
FITTED_SHARE = 0.8  # the worst curves have mostly diverged, and say nothing of the competitors
DEVIATIONS = 3  # of the forecast's error


@dataclass(frozen=True)
class Forecast:
    """The best final value that can be hoped for from a level at one epoch."""

    slope: float
    intercept: float

    def hope(self, level: float) -> float:
        return min(level, self.slope * level + self.intercept)


class Pruner:
    """It looks at finished trials only, so a trial's fate never depends on its place in a pack."""

    def __init__(self, record: StudyRecord) -> None:
        self.epochs, self.guess = record.definition.epochs, record.definition.guess
        self.metric = record.metric
        self.forecasts: dict[int, Forecast] = {}  # by epoch
        self.curves = 0
        self._log = False
        self._bar = np.inf

    def learn(self, history: Sequence[Trial]) -> None:
        complete = [trial for trial in history if trial.state == "COMPLETE" and trial.value is not None]
        survey = [trial for trial in complete if trial.record.phase == SURVEY]
        if len(survey) < MIN_CURVES:
            self.curves = len(survey)
            return
        if len(survey) != self.curves:
            self.curves = len(survey)
            self._calibrate(np.array([[t.curve.get(e + 1, self.guess) for e in range(self.epochs)] for t in survey]))
        self._bar = float(np.sort(self._levels(np.array([trial.value for trial in complete])))[TOP - 1])

    def should_stop(self, epoch: int, best_so_far: float) -> bool:
        forecast = self.forecasts.get(epoch)
        return forecast is not None and forecast.hope(float(self._levels(np.array(best_so_far)))) > self._bar

    def _levels(self, values: np.ndarray) -> np.ndarray:
        """Lower is better, and nothing is worse than guessing. Losses shrink by factors, so they are taken as logs."""
        levels = np.minimum(self.metric.sign * values, self.metric.sign * self.guess)
        return np.log(np.maximum(levels, 1e-12)) if self._log else levels

    def _calibrate(self, curves: np.ndarray) -> None:
        self._log = self.metric.log and bool(curves.min() > 0)
        best = np.minimum.accumulate(self._levels(curves), axis=1)
        fits = {epoch: _forecast(best[:, epoch - 1], best[:, -1]) for epoch in range(1, self.epochs)}
        self.forecasts = {epoch: forecast for epoch, forecast in fits.items() if forecast}

    def summary(self, pruned: int) -> str:
        if self.curves < MIN_CURVES:
            return f"Nothing is pruned until {MIN_CURVES} survey trials have finished."
        if not self.forecasts:
            return "Pruning is not safe here: in the survey, no earlier epoch ranks trials as the last one does."
        first = min(self.forecasts)
        return (
            f"Pruning is safe from epoch {first} of {self.epochs}, going by {self.curves} survey curves. "
            f"It stopped {pruned} search trials that could not be expected to reach the top {TOP}."
        )


def _forecast(early: np.ndarray, final: np.ndarray) -> Forecast | None:
    fitted = np.argsort(early, kind="stable")[: int(FITTED_SHARE * len(early))]
    x, y = early[fitted], final[fitted]
    if np.ptp(x) < 1e-9 or np.ptp(y) < 1e-9:
        return None
    if np.corrcoef(_ranks(early), _ranks(final))[0, 1] < MIN_RANK_CORRELATION:
        return None
    slope = np.cov(x, y)[0, 1] / x.var(ddof=1)
    intercept = y.mean() - slope * x.mean()
    surprises = slope * x + intercept - y
    error = (1 + 3 / len(x)) * surprises.std(ddof=2)  # widened for a small survey, much as Student's t would
    return Forecast(float(slope), float(intercept - DEVIATIONS * error)) if slope > 0 else None


def _ranks(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
