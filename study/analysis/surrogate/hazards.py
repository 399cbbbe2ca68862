"""Where trials fail, diverge or break a constraint."""

import numpy as np

from study.analysis.sample import Sample
from study.analysis.surrogate.detection import stands_out
from study.analysis.surrogate.process import Process

MOST_RISK = 0.2  # above that of the safest trials, where a setting is still allowed
SAFEST = 0.25  # the quantile that stands for them


class Hazards:
    """Least-squares classification by a Gaussian process (Rasmussen and Williams, 2006, section 6.5).

    Mishaps that the settings do not explain, such as a machine's, rule nothing out, unless no sound trial lies beyond.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample, bad = sample, sample.failed | sample.diverged | sample.infeasible
        rows = np.flatnonzero(~sample.confirming)
        self._bad, self._process = bad & ~sample.confirming, None
        if stands_out(sample, rows, bad[rows].astype(float)).anything:
            self._process = Process(
                sample.axes, sample.positions[rows], bad[rows, None] * 1.0, np.zeros(len(rows), bool)
            )
            self._most = max(float(np.quantile(self._process.left_out, SAFEST)), 0) + MOST_RISK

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
        return allowed & (self._process.predict(positions)[0] <= self._most) if self._process else allowed
