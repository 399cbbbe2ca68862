"""Sobol indices of a surrogate, with intervals."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import optuna
from threadpoolctl import threadpool_limits

from study.analysis.sample import Sample, read_sample
from study.analysis.surrogate.cliff import Cliff, find_cliff
from study.analysis.surrogate.process import Surrogate

Z90 = 1.645
POINTS = 2048
PAIRED_AXES = 4
# The posterior holds the kernel's settings fixed, so it is too sure of itself, above all of who shares an interaction.
# These widen it. They were set by trial on test functions and a real study, but not on the held-out functions.
INFLATION = 1.3
MISFIT_MARGIN = 0.12
INTERACTION_MARGIN = 0.8
OUTLIER_MARGIN = 0.55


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


@dataclass(frozen=True, eq=False)
class Shares:
    """Draws of the indices, one row for each axis or pair."""

    first: np.ndarray
    total: np.ndarray
    pairs: dict[tuple[int, int], np.ndarray]
    variance: float
    error: float  # of the integration


def sensitivity(study: optuna.Study) -> Sensitivity:
    """First-order and total Sobol indices of any single-objective study, over uniform draws from its ranges.

    Raises `InputError` for a study with several objectives or too few finished trials.
    """
    sample = read_sample(study)
    with threadpool_limits(1):  # the matrices are small, and the rounding must not depend on the machine's cores
        return indices_of(sample, *fit_surrogates(sample))


def fit_surrogates(sample: Sample) -> tuple[Surrogate, Cliff | None]:
    plain = Surrogate(sample.axes, sample.positions, sample.scores, sample.searched)
    return plain, find_cliff(plain, sample.positions)


def exact_shares(surrogate: Surrogate) -> Shares:
    """The terms are orthonormal, so each index is a sum of squared coefficients."""
    involved = surrogate.expansion.modes > 0
    squares = surrogate.expansion.draws**2
    variance = involved.any(axis=1) @ squares
    shares = squares / variance
    alone = involved & (involved.sum(axis=1, keepdims=True) == 1)
    pairs = {(i, j): (involved[:, i] & involved[:, j]) @ shares for i, j in combinations(range(involved.shape[1]), 2)}
    return Shares(alone.T @ shares, involved.T @ shares, pairs, float(variance.mean()), 0.0)


def even_points(count: int, dimensions: int) -> np.ndarray:
    """Richtmyer's sequence; SciPy's Sobol points would cost more to import than the whole analysis takes."""
    primes = [n for n in range(2, 20 * dimensions) if all(n % k for k in range(2, int(n**0.5) + 1))]
    return np.outer(np.arange(1, count + 1), np.sqrt(primes[:dimensions])) % 1


def sampled_shares(cliff: Cliff, points: int) -> Shares:
    """Saltelli's first-order estimator, Jansen's total, and Liu and Owen's for pairs."""
    axes = cliff.ground.axes
    unit = even_points(points, 2 * len(axes))
    for j, axis in enumerate([*axes, *axes]):
        if axis.levels:
            unit[:, j] = axis.nodes[np.searchsorted(np.cumsum(axis.weights)[:-1], unit[:, j])]
    a, b = np.hsplit(unit, 2)

    def swapped(*columns: int) -> np.ndarray:
        return cliff.draws(np.where(np.isin(np.arange(len(axes)), columns), b, a))

    at_a, at_b = cliff.draws(a), cliff.draws(b)
    changes = np.array([swapped(j) - at_a for j in range(len(axes))])
    variance = np.vstack([at_a, at_b]).var(axis=0)
    total = (changes**2).mean(axis=1) / 2 / variance
    first = ((at_b - at_b.mean(axis=0)) * changes).mean(axis=1) / variance
    strongest = sorted(np.argsort(-total.mean(axis=1))[:PAIRED_AXES].tolist())
    pairs = {
        (i, j): ((swapped(i, j) - at_a - changes[i] - changes[j]) ** 2).mean(axis=0) / 4 / variance
        for i, j in combinations(strongest, 2)
    }
    return Shares(np.minimum(first, total), total, pairs, float(variance.mean()), 0.7 / points**0.5)


def indices_of(sample: Sample, plain: Surrogate, cliff: Cliff | None, points: int = POINTS) -> Sensitivity:
    names = [axis.name for axis in sample.axes]
    constant = dict.fromkeys(sample.constant, Index(0.0, 0.0, 0.0))
    n = len(plain.y)
    if not plain.detected:
        unknown = dict.fromkeys(names, Index(0.0, 0.0, 1.0)) | constant
        noise = Index(0.0, 0.0, 0.0) if plain.flat else Index(1.0, max(0.0, 1 - 2.5 / n**0.5), 1.0)
        return Sensitivity(unknown, dict(unknown), {}, noise, False, 0.0, sample.scale.name, n)

    shares = sampled_shares(cliff, points) if cliff else exact_shares(plain)
    even = plain.even
    errors = (cliff or plain).left_out_errors[even]
    missed = float(np.mean(errors**2))
    noise_variance = cliff.noise if cliff else float(plain.kernel.noise(plain.searched)[even].mean())
    unexplained = min(missed / (shares.variance + noise_variance), 1.0)
    scarcity = (100 / max((~sample.searched).sum(), 10)) ** 0.5
    doubt = scarcity * unexplained**0.5
    # A few runs that blew up by chance can be fitted by any parameter at all.
    outliers = scarcity * unexplained * max(1 - (1.48 * np.median(abs(errors))) ** 2 / missed, 0)

    def index(draws: np.ndarray, interacting: float | None = None) -> Index:
        value = float(draws.mean().clip(0, 1))
        reaches = [
            INFLATION * Z90 * draws.std(),
            (MISFIT_MARGIN * doubt + shares.error) * (0.1 + 2 * (value * (1 - value)) ** 0.5),
        ]
        # A cliff's draws already move its edge, which is where its interactions and its outliers come from.
        if interacting is not None and cliff is None:
            reaches += [INTERACTION_MARGIN * doubt * interacting, OUTLIER_MARGIN * outliers]
        half = math.hypot(*reaches) + 0.002
        return Index(value, max(value - half, 0.0), min(value + half, 1.0))

    interacting = (shares.total - shares.first).mean(axis=1)
    order = np.argsort(-shares.total.mean(axis=1))
    pairs = {(names[i], names[j]): index(draws, draws.mean()) for (i, j), draws in shares.pairs.items()}
    share = noise_variance / (shares.variance + noise_variance)
    # A variance is known to a factor, and what the surrogate cannot resolve may be noise or may be not.
    factor = float(np.exp(2 * Z90 * (2 / even.sum()) ** 0.5))
    odds = share / (1 - share)
    return Sensitivity(
        first={names[j]: index(shares.first[j]) for j in order} | constant,
        total={names[j]: index(shares.total[j], interacting[j]) for j in order} | constant,
        pairs=dict(sorted(pairs.items(), key=lambda item: -item[1].value)),
        noise=Index(share, odds / (odds + factor), max(odds / (odds + 1 / factor), unexplained)),
        detected=True,
        explained=1 - unexplained,
        scale=sample.scale.name,
        n_trials=n,
    )
