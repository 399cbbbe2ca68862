"""Where trials fail, diverge or break a constraint."""

import numpy as np

from study.analysis.sample import Sample
from study.analysis.surrogate.detection import stands_out
from study.analysis.surrogate.process import Process

MOST_RISK = 0.2  # above that of the safest trials, where a setting is still allowed
MARGIN = 2  # standard deviations by which a constraint must be kept
SAFEST = 0.25  # the quantile that stands for them


class Hazards:
    """Least-squares classification by a Gaussian process (Rasmussen and Williams, 2006, section 6.5), and a
    regression of the constraints' values.

    Mishaps that the settings do not explain, such as a machine's, rule nothing out, unless no sound trial lies beyond.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample, self._bad = sample, (sample.failed | sample.diverged | sample.infeasible) & ~sample.confirming
        rows, measured = np.flatnonzero(~sample.confirming), np.flatnonzero(np.isfinite(sample.violations))
        self._risk = self._violation = None
        lost = self._bad & ~sample.infeasible
        if sample.infeasible.any() and len(np.unique(sample.violations[measured])) > sample.least:
            self._violation = _fit(sample, measured, sample.violations)
        else:  # a constraint that only says yes or no
            lost = self._bad
        if stands_out(sample, rows, lost[rows].astype(float)).anything:
            self._risk = _fit(sample, rows, lost.astype(float))
            self._most = max(float(np.quantile(self._risk.left_out, SAFEST)), 0) + MOST_RISK

    def allow(self, positions: np.ndarray) -> np.ndarray:
        allowed = np.ones(len(positions), bool)
        for j, axis in enumerate(self._sample.axes):
            drawn = self._sample.active[:, j] & ~self._sample.confirming
            sound, bad = (self._sample.positions[drawn & which, j] for which in (~self._bad, self._bad))
            if not len(sound):
                continue
            if axis.choices:
                allowed &= ~np.isin(positions[:, j], np.setdiff1d(bad, sound))
                continue
            if (bad < sound.min()).any():
                allowed &= positions[:, j] >= sound.min()
            if (bad > sound.max()).any():
                allowed &= positions[:, j] <= sound.max()
        if self._violation:
            mean, deviation = self._violation.predict(positions)
            allowed &= mean + MARGIN * np.hypot(deviation, self._violation.noise()) <= 0
        return allowed & (self._risk.predict(positions)[0] <= self._most) if self._risk else allowed


def _fit(sample: Sample, rows: np.ndarray, values: np.ndarray) -> Process:
    return Process(sample.axes, sample.positions[rows], values[rows, None], np.zeros(len(rows), bool))
