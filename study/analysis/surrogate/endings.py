"""Where stopped trials would have ended, from their settings, their level and their slope.

This is regression imputation for a monotone pattern of missing values (Rubin, "Multiple Imputation for Nonresponse in
Surveys", 1987, chapter 5), with a Gaussian process as the regression. It is unbiased as long as who went on depended
only on what is recorded, which holds for any pruner.
"""

from collections.abc import Mapping

import numpy as np

from objectives.spaces import Range
from study.analysis.axes import Axis
from study.analysis.sample import Sample
from study.analysis.surrogate.process import Process
from study.analysis.surrogate.warped import Warp

IMPUTATIONS = 16
MOST_STEPS = 4  # each costs a fit, so a trial counts as stopped at the last of these that it reached
MOST_TAUGHT = 400  # trials that a fit learns from
LEAST_TAUGHT = 4
USUALLY = 0.9
_UNIT = Range(0, 1, log=False)
Curve = Mapping[int, float]


def level_and_slope(curve: Curve, step: int) -> tuple[float, float]:
    """The best score up to a step, and the last change."""
    scores = [score for at, score in sorted(curve.items()) if at <= step] or [curve[min(curve)]]
    return min(scores), scores[-1] - scores[-2:][0]


class Forecast:
    """Of the final score, from what is known at one step. It learns from the trials that went further."""

    def __init__(self, sample: Sample, step: int, taught: np.ndarray, ends: np.ndarray) -> None:
        self.step, self._settings = step, len(sample.axes)
        everyone = np.array([level_and_slope(curve, step) for curve in sample.curves if curve])
        self._level_warp, self._slopes = Warp.of(everyone[:, 0]), np.sort(everyone[:, 1])
        self._levels = self._level_warp.forward(np.array([everyone[:, 0].min(), everyone[:, 0].max()]))
        self._warp = Warp.of(ends)
        taught_levels, features = self._features(sample.positions[taught], [sample.curves[row] for row in taught])
        # If a value is its curve's best, the level is the worst that it can be.
        self._only_improves = np.mean(ends.mean(axis=1) <= taught_levels + 1e-9) >= USUALLY
        # A straight line carries the trend beyond the trials that went on; the process learns the rest.
        warped = self._warp.forward(ends)
        design = np.c_[np.ones(len(taught)), features[:, self._settings]]
        self._line = np.linalg.lstsq(design, warped.mean(axis=1), rcond=1e-3)[0]
        axes = [*sample.axes, Axis("level", _UNIT), Axis("slope", _UNIT)][: features.shape[1]]
        self._process = Process(axes, features, warped - self._trend(features), sample.searched[taught])
        misses = self._process.values.mean(axis=1) - self._process.left_out
        self.skill = 1 - float(np.mean(misses**2) / (warped.mean(axis=1).var() or np.inf))  # R² on left-out trials

    def _features(self, positions: np.ndarray, curves: list[Curve]) -> tuple[np.ndarray, np.ndarray]:
        levels, slopes = np.array([level_and_slope(curve, self.step) for curve in curves]).T
        columns = [positions, np.interp(self._level_warp.forward(levels), self._levels, [0, 1])]
        if np.ptp(self._slopes):
            columns.append(np.searchsorted(self._slopes, slopes) / len(self._slopes))
        return levels, np.column_stack(columns)

    def _trend(self, features: np.ndarray) -> np.ndarray:
        return (self._line[0] + self._line[1] * features[:, self._settings])[:, None]

    def _scores(self, warped: np.ndarray, curves: list[Curve]) -> np.ndarray:
        best = np.array([min(curve.values()) for curve in curves])[:, None]
        unbounded = self._warp.origin + self._warp.unit * np.sinh(warped.clip(-20, 20))
        ceiling = best if self._only_improves else np.maximum(best, self._warp.worst)
        return np.minimum(unbounded, ceiling)

    def simulate(self, positions: np.ndarray, curves: list[Curve], searched: np.ndarray) -> np.ndarray:
        """Trials × IMPUTATIONS."""
        _, features = self._features(positions, curves)
        residuals = self._process.simulate(features, searched, IMPUTATIONS, np.random.default_rng(self.step % 2**32))
        return self._scores(self._trend(features) + residuals, curves)

    def band(self, positions: np.ndarray, curves: list[Curve]) -> np.ndarray:
        """Trials × the optimistic and the pessimistic end, a standard deviation from the estimate."""
        _, features = self._features(positions, curves)
        mean, deviation = self._process.predict(features)
        return self._scores(self._trend(features) + mean[:, None] + np.outer(deviation, [-1, 1]), curves)


def forecast_from(sample: Sample, step: int, ends: np.ndarray) -> Forecast | None:
    """`ends` is NaN for trials that it cannot learn from."""
    taught = np.flatnonzero(np.isfinite(ends[:, 0]) & [bool(curve) for curve in sample.curves] & ~sample.confirming)
    if len(taught) < LEAST_TAUGHT:
        return None
    taught = taught[np.linspace(0, len(taught) - 1, min(len(taught), MOST_TAUGHT)).astype(int)]
    return Forecast(sample, step, taught, ends[taught])


def infer_ends(sample: Sample) -> np.ndarray:
    """Trials × imputations. A trial whose end is neither known nor inferable has NaN."""
    rows = np.flatnonzero(sample.stopped)
    if not len(rows):
        return sample.scores[:, None].copy()
    ends = np.tile(sample.scores[:, None], IMPUTATIONS)
    last = np.array([max(sample.curves[row]) for row in rows])
    steps = np.unique(np.quantile(last, np.arange(MOST_STEPS) / MOST_STEPS, method="lower"))
    for step in steps[::-1].tolist():  # the latest first, so that earlier ones learn from them too
        group = rows[(last >= step) & np.isnan(ends[rows, 0])]
        if forecast := forecast_from(sample, step, ends):
            curves = [sample.curves[row] for row in group]
            ends[group] = forecast.simulate(sample.positions[group], curves, sample.searched[group])
    return np.minimum(ends, sample.cap)
