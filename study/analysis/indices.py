"""Sobol indices of the surrogate, with intervals."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import optuna
from scipy.special import stdtrit
from scipy.stats import sobol_indices

from study.analysis.axes import even_points
from study.analysis.model import HALVES, Model, one_thread
from study.analysis.reading import read_sample
from study.analysis.surrogate.process import DRAWS
from study.analysis.surrogate.warped import Surrogate

POINTS = 2048
PAIRED_AXES = 4  # the most important, since the pairs' cost grows with the square
HALF_DRAWS = 8  # enough for a half's mean
T90 = float(stdtrit(HALVES, 0.95))


@dataclass(frozen=True)
class Index:
    """A share of the variance, with its 90% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Sensitivity:
    """Shares of the noise-free variance, keyed by Optuna's parameter names, the largest total first."""

    first: dict[str, Index]
    total: dict[str, Index]
    pairs: dict[tuple[str, str], Index]  # the variance that needs both of a pair, the largest first
    noise: Index  # a share of the observed variance
    detected: bool  # whether any effect stands out from the noise; if not, each index is 0 in [0, 1]
    explained: float  # R² on left-out trials
    scale: str
    n_trials: int


def sensitivity(study: optuna.Study) -> Sensitivity:
    """First-order and total Sobol indices of any single-objective study, over uniform draws from its ranges.

    Raises `InputError` for a study with several objectives or too few finished trials.
    """
    with one_thread():
        return indices_of(Model(read_sample(study)))


class Shares:
    """Draws of the indices, by SciPy's estimators (Saltelli et al., 2010) on two matrices of points, A and B."""

    def __init__(self, surrogate: Surrogate, draws: int = DRAWS, points: int = POINTS) -> None:
        expansion = surrogate.process.expansion
        self._surrogate, self._coefficients = surrogate, expansion.coefficients[:, :draws]
        axes = range(len(expansion.axes))
        a, b = np.hsplit(even_points([*expansion.axes, *expansion.axes], points), 2)
        self._a, self._b = ([expansion.factor(j, matrix[:, j]) for j in axes] for matrix in (a, b))
        self._at_a, at_b, self._swapped = self._at(), self._at(*axes), np.array([self._at(j) for j in axes])
        self.variance = np.hstack([self._at_a, at_b]).var(axis=1) + 1e-300
        found = sobol_indices(func={"f_A": self._at_a, "f_B": at_b, "f_AB": self._swapped}, n=points)
        self.total = found.total_order.reshape(draws, -1).T
        self.first = np.minimum(found.first_order.reshape(draws, -1).T, self.total)
        between_seeds = surrogate.seed_variance(self._warped()).mean(axis=1)
        self.noise = between_seeds / (between_seeds + self.variance)

    def _warped(self, *from_b: int) -> np.ndarray:
        terms = np.ones_like(self._a[0])
        for j, (a, b) in enumerate(zip(self._a, self._b, strict=True)):
            terms *= b if j in from_b else a
        return (terms @ self._coefficients).T

    def _at(self, *from_b: int) -> np.ndarray:
        """Draws × points: at A, with these columns taken from B."""
        scores = self._surrogate.expected(self._warped(*from_b))
        return scores - self._surrogate.expected(np.array(self._surrogate.process.centre))

    def pair(self, i: int, j: int) -> np.ndarray:
        """Liu and Owen, "Estimating Mean Dimensionality of Analysis of Variance Decompositions", 2006."""
        contrast = self._at(i, j) - self._swapped[i] - self._swapped[j] + self._at_a
        return (contrast**2).mean(axis=1) / 4 / self.variance


def indices_of(model: Model) -> Sensitivity:
    sample, count = model.sample, len(model.rows)
    names = [axis.name for axis in sample.axes]
    constant = dict.fromkeys(sample.constant, Index(0.0, 0.0, 0.0))
    if not model.surrogate.process.spread:
        zero = dict.fromkeys(names, Index(0.0, 0.0, 1.0)) | constant
        return Sensitivity(zero, dict(zero), {}, Index(0.0, 0.0, 0.0), False, 0.0, sample.scale.name, count)
    whole = Shares(model.surrogate)
    if not model.detection.anything:
        unknown = dict.fromkeys(names, Index(0.0, 0.0, 1.0)) | constant
        noise = Index(1.0, float(np.quantile(whole.noise, 0.05)), 1.0)
        return Sensitivity(unknown, dict(unknown), {}, noise, False, 0.0, sample.scale.name, count)

    halves = [Shares(half, HALF_DRAWS, POINTS // 2) for half in model.halves]
    order = np.argsort(-whole.total.mean(axis=1)).tolist()
    pairs = {
        (names[i], names[j]): _index(whole.pair(i, j), [half.pair(i, j) for half in halves])
        for i, j in combinations(sorted(order[:PAIRED_AXES]), 2)
    }
    return Sensitivity(
        first={names[j]: _index(whole.first[j], [half.first[j] for half in halves]) for j in order} | constant,
        total={names[j]: _index(whole.total[j], [half.total[j] for half in halves]) for j in order} | constant,
        pairs=dict(sorted(pairs.items(), key=lambda item: -item[1].value)),
        noise=_noise(model, whole, halves),
        detected=True,
        explained=model.explained,
        scale=sample.scale.name,
        n_trials=count,
    )


def _noise(model: Model, whole: Shares, halves: list[Shares]) -> Index:
    """The estimate takes the noise to be everywhere as among the good trials. The upper end counts all that the
    surrogate misses, which may be seeds that blow up by chance, or a cliff that it blurs."""
    unexplained = _index(whole.noise, [half.noise for half in halves])
    at_floor = model.floor_noise**2 / (model.floor_noise**2 + float(whole.variance.mean()))
    value = min(at_floor, unexplained.value)
    return Index(value, value * unexplained.low / (unexplained.value or 1), unexplained.high)


def _index(draws: np.ndarray, halves: list[np.ndarray]) -> Index:
    """The variance is the posterior's, the jackknife's and the integration's together."""
    value = float(draws.mean().clip(0, 1))
    jackknife = np.mean([(half.mean() - draws.mean()) ** 2 for half in halves])
    half_width = T90 * float(np.sqrt(draws.var() + jackknife + 1 / POINTS**2))
    return Index(value, max(value - half_width, 0.0), min(value + half_width, 1.0))
