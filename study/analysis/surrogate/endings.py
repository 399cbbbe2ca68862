"""Where stopped trials would have ended, from their settings, and what their curves show.

This is regression imputation for a monotone pattern of missing values (Rubin, "Multiple Imputation for Nonresponse in
Surveys", 1987, chapter 5), with a Gaussian process as the regression. It is unbiased as long as who went on depended
only on what is recorded, which holds for any pruner.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import spearmanr

from objectives.spaces import Range
from study.analysis.axes import Axis
from study.analysis.sample import Sample
from study.analysis.surrogate.process import Process
from study.analysis.surrogate.warped import Warp

IMPUTATIONS = 16
MOST_STEPS = 4  # each costs a fit, so a trial counts as stopped at the last of these that it reached
MOST_TAUGHT = 400  # trials that a fit learns from
LEAST_TAUGHT = 4
USUALLY = 0.9  # of the trials
UNSTABLE = 0.85  # an alarm, which for an unsurprising level is its share of the way from the best to the worst
# Ridge penalties, each the noise's variance over a slope's prior variance: the level may do anything, a setting less.
LEVEL_PENALTY, SETTINGS_PENALTY = 1e-3, 0.1
FALSE_FORETELLING = 0.02
_FAR = 20  # beyond any score, yet within what sinh can hold
_UNIT = Range(0, 1, log=False)
Curve = Mapping[int, float]


def level_and_slope(curve: Curve, step: int) -> tuple[float, float]:
    """The best score up to a step, and the last change."""
    scores = [score for at, score in sorted(curve.items()) if at <= step] or [curve[min(curve)]]
    return min(scores), scores[-1] - scores[-2:][0]


def _ridge(design: np.ndarray, values: np.ndarray, penalties: list[float]) -> np.ndarray:
    return np.linalg.solve(design.T @ design + np.diag(penalties), design.T @ values)


def _parabolas(positions: np.ndarray) -> np.ndarray:
    return np.c_[np.ones(len(positions)), positions - 0.5, (positions - 0.5) ** 2]


class Signs:
    """What a curve shows at one step, as positions in [0, 1]: its level and, once there is one, its slope."""

    def __init__(self, sample: Sample, step: int) -> None:
        self.step, rows = step, np.flatnonzero([bool(curve) for curve in sample.curves])
        levels, slopes = np.array([level_and_slope(sample.curves[row], step) for row in rows]).T
        self._warp, self._slopes = Warp.of(levels), np.sort(slopes)
        self._ends = self._warp.forward(np.array([levels.min(), levels.max()]))
        design = _parabolas(sample.positions[rows])
        self._usual = _ridge(design, self._scaled(levels), [0, *[SETTINGS_PENALTY] * (design.shape[1] - 1)])
        self.axes = [Axis(name, _UNIT) for name in ("level", "slope")[: 2 if np.ptp(slopes) else 1]]

    def _scaled(self, levels: np.ndarray) -> np.ndarray:
        return np.interp(self._warp.forward(levels), self._ends, [0, 1])

    def of(self, curves: Sequence[Curve]) -> np.ndarray:
        levels, slopes = np.array([level_and_slope(curve, self.step) for curve in curves]).T
        return np.c_[self._scaled(levels), np.searchsorted(self._slopes, slopes) / len(self._slopes)][
            :, : len(self.axes)
        ]

    def alarm(self, positions: np.ndarray, curves: Sequence[Curve]) -> np.ndarray:
        """The level, plus how much worse it is than at like settings: a slow start is bad too, but no surprise."""
        level = self.of(curves)[:, 0]
        return level + (level - _parabolas(positions) @ self._usual)


def foretells(sample: Sample, step: int) -> bool:
    """Whether levels at a step are shown to rank the trials that ran to the end (Spearman's test)."""
    rows = np.flatnonzero(np.isfinite(sample.scores) & [bool(curve) for curve in sample.curves] & ~sample.confirming)
    levels, ends = [level_and_slope(sample.curves[row], step)[0] for row in rows], sample.scores[rows]
    if len(rows) < LEAST_TAUGHT or not (np.ptp(levels) and np.ptp(ends)):
        return False
    return bool(spearmanr(levels, ends, alternative="greater").pvalue <= FALSE_FORETELLING)


class Forecast:
    """Of the final score, from what is known at one step. It learns from the trials that went further."""

    def __init__(self, sample: Sample, step: int, taught: np.ndarray, ends: np.ndarray) -> None:
        self.signs, self._warp = Signs(sample, step), Warp.of(ends)
        self._floor = float(ends.min()) - self._warp.unit  # sinh would turn a long tail of doubt into absurd hopes
        positions, curves = sample.positions[taught], [sample.curves[row] for row in taught]
        signs, warped = self.signs.of(curves), self._warp.forward(ends)
        # If a value is its curve's best, the level is the worst that it can be.
        levels = np.array([level_and_slope(curve, step)[0] for curve in curves])
        self._only_improves = np.mean(ends.mean(axis=1) <= levels + 1e-9) >= USUALLY
        # A line carries the trend beyond the trials that went on, and the process learns the rest. The settings enter
        # its fit too, or the level would get the credit for what they do to both.
        design = np.c_[np.ones(len(taught)), signs[:, 0], positions - 0.5]
        self._line = _ridge(design, warped.mean(axis=1), [0, LEVEL_PENALTY, *[SETTINGS_PENALTY] * len(sample.axes)])
        # Those that may have blown up get a noise level of their own, or they would blur everyone's end.
        unstable = self.signs.alarm(positions, curves) > UNSTABLE
        self._process = Process(
            [*sample.axes, *self.signs.axes], np.c_[positions, signs], warped - self._trend(signs), unstable
        )

    def _trend(self, signs: np.ndarray) -> np.ndarray:
        return self._line[0] + self._line[1] * signs[:, :1]

    def _scores(self, warped: np.ndarray, curves: Sequence[Curve]) -> np.ndarray:
        best = np.array([min(curve.values()) for curve in curves])[:, None]
        ceiling = best if self._only_improves else np.maximum(best, self._warp.worst)
        scores = self._warp.origin + self._warp.unit * np.sinh(warped.clip(-_FAR, _FAR))
        return np.minimum(np.maximum(scores, self._floor), ceiling)

    def simulate(self, positions: np.ndarray, curves: Sequence[Curve]) -> np.ndarray:
        """Trials × IMPUTATIONS."""
        signs, unstable = self.signs.of(curves), self.signs.alarm(positions, curves) > UNSTABLE
        rng = np.random.default_rng(abs(self.signs.step))
        return self._scores(
            self._trend(signs) + self._process.simulate(np.c_[positions, signs], unstable, IMPUTATIONS, rng), curves
        )

    def band(self, positions: np.ndarray, curves: Sequence[Curve]) -> np.ndarray:
        """Trials × the optimistic and the pessimistic end, a standard deviation from the estimate."""
        signs = self.signs.of(curves)
        mean, deviation = self._process.predict(np.c_[positions, signs])
        return self._scores(self._trend(signs) + mean[:, None] + np.outer(deviation, [-1, 1]), curves)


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
    for step in map(int, steps[::-1]):  # the latest first, so that earlier ones learn from them too
        group = rows[(last >= step) & np.isnan(ends[rows, 0])]
        if forecast := forecast_from(sample, step, ends):
            curves = [sample.curves[row] for row in group]
            ends[group] = forecast.simulate(sample.positions[group], curves)
    return np.minimum(ends, sample.cap)
