"""The surrogate: a Gaussian process of warped scores (Snelson, Rasmussen and Ghahramani, NIPS 2003).

Training gives a flat floor and steep, noisy walls. Through asinh, the floor keeps its detail and the walls shrink.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from study.analysis.axes import Axis
from study.analysis.surrogate.process import Process

FLOOR_QUANTILE = 0.02  # where the floor is taken to lie: not the very best score, which is luck
TIED = 1e-3  # of the range: scores this close to the worst are a plateau of failures
_NOISE_POINTS = ndtri((np.arange(15) + 0.5) / 15)  # equally likely values of standard normal noise


@dataclass(frozen=True)
class Warp:
    origin: float
    unit: float  # from the floor to a typical trial that did not fail outright
    worst: float
    bends: bool = True  # otherwise it only rescales

    @classmethod
    def of(cls, scores: np.ndarray) -> "Warp":
        origin, worst = float(np.quantile(scores, FLOOR_QUANTILE)), float(scores.max())
        between = scores[(scores > origin) & (scores < worst - TIED * (worst - origin))]
        unit = float(np.median(between)) - origin if len(between) else worst - float(scores.min())
        return cls(origin, unit or 1.0, worst)

    def forward(self, scores: np.ndarray) -> np.ndarray:
        scaled = (scores - self.origin) / self.unit
        return np.arcsinh(scaled) if self.bends else scaled

    def back(self, warped: np.ndarray) -> np.ndarray:
        """sinh would turn a small overshoot beside a plateau into a large one, so it stops at the worst score."""
        if not self.bends:
            return self.origin + self.unit * warped
        top = np.arcsinh((self.worst - self.origin) / self.unit)
        return self.origin + self.unit * np.sinh(np.clip(warped, -top - 1, top))

    def log_slopes(self, scores: np.ndarray) -> float:
        """The change of variables, which makes likelihoods under different warps comparable."""
        return float(-np.log(np.cosh(self.forward(scores))).sum(axis=0).mean()) if self.bends else 0.0


@dataclass(frozen=True, eq=False)
class Surrogate:
    warp: Warp
    process: Process

    @classmethod
    def fit(cls, axes: Sequence[Axis], positions: np.ndarray, scores: np.ndarray, searched: np.ndarray) -> "Surrogate":
        """Warped or not, whichever makes the scores more likely."""
        bent = Warp.of(scores[~searched] if (~searched).sum() > len(axes) else scores)
        warps = (Warp(bent.origin, bent.unit, float(scores.max()), bends) for bends in (False, True))
        fits = [cls(warp, Process(axes, positions, warp.forward(scores), searched)) for warp in warps]
        return max(fits, key=lambda fit: fit.process.log_likelihood + fit.warp.log_slopes(scores))

    def refitted_to(self, positions: np.ndarray, scores: np.ndarray, searched: np.ndarray) -> "Surrogate":
        values = self.warp.forward(scores)
        return Surrogate(self.warp, Process(self.process.axes, positions, values, searched, self.process.kernel))

    def with_more(self, positions: np.ndarray, scores: np.ndarray) -> "Surrogate":
        """Also knowing these searched trials."""
        p = self.process
        values = np.vstack([p.values, np.tile(self.warp.forward(scores)[:, None], p.values.shape[1])])
        searched = np.r_[p.marked, np.ones(len(scores), bool)]
        return Surrogate(
            self.warp, Process(p.axes, np.vstack([p.positions, positions]), values, searched, p.kernel, False)
        )

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """Warped values, and at each the scores that seeds would give."""
        grid = self.process.centre + (self.process.spread or 1) * np.linspace(-12, 12, 1024)
        return grid, self.warp.back(grid[:, None] + self.process.noise() * _NOISE_POINTS)

    def _look_up(self, warped: np.ndarray, column: np.ndarray) -> np.ndarray:
        grid = self._table[0]
        place = np.clip((warped - grid[0]) / (grid[1] - grid[0]), 0, len(grid) - 1.001)
        below = place.astype(np.intp)
        return column[below] + np.diff(column)[below] * (place - below)

    def expected(self, warped: np.ndarray) -> np.ndarray:
        """The mean score over seeds."""
        return self._look_up(warped, self._table[1].mean(axis=1))

    def seed_variance(self, warped: np.ndarray) -> np.ndarray:
        return self._look_up(warped, self._table[1].var(axis=1))

    def band(self, positions: np.ndarray, deviations: float) -> np.ndarray:
        """Three rows of expected scores: the estimate, the optimistic and the pessimistic."""
        mean, deviation = self.process.predict(positions)
        return self.expected(mean + np.outer([0, -deviations, deviations], deviation))

    def draws(self, positions: np.ndarray) -> np.ndarray:
        """Of the expected score: positions × draws."""
        return self.expected(self.process.expansion.at(positions))
