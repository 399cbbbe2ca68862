"""A surrogate for studies in which part of the space is a plateau of failed runs.

One smooth surface blurs the cliff, calls what it misses noise, and underrates the parameters that move the edge. Here
the score is the plateau's with probability Φ(z(x)), and a smooth surface's otherwise; z is a sparse quadratic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from study.analysis.axes import Axis
from study.analysis.surrogate.kernel import bases_at
from study.analysis.surrogate.process import Surrogate

SMALLEST_SIDE = 8
DRAWS = 48
TERMS = 128
STEEPEST = 30.0


@dataclass(frozen=True, eq=False)
class Cliff:
    ground: Surrogate
    fallen: np.ndarray  # which trials are on the plateau
    plateau: float
    edge_draws: np.ndarray  # the coefficients of z: features × DRAWS
    left_out_errors: np.ndarray
    noise: float  # variance between seeds, averaged over the space

    def chances(self, positions: np.ndarray) -> np.ndarray:
        """Draws of the chance of falling to the plateau."""
        return self._chances(bases_at(self.ground.axes, positions))

    def _chances(self, bases: list[np.ndarray]) -> np.ndarray:
        z = (_features(self.ground.axes, bases)[0] @ self.edge_draws).astype(np.float32)
        return (1 + np.tanh(0.851 * z)) / 2  # within 0.01 of Φ(z), and many times faster

    def draws(self, positions: np.ndarray) -> np.ndarray:
        """Draws of the expected score, on the scale of the plain surrogate's standardised values."""
        expansion = self.ground.expansion
        coefficients = expansion.draws[:, :DRAWS]
        kept = np.argsort(-(coefficients**2).sum(axis=1))[:TERMS]
        terms = np.ones((len(kept), len(positions)), dtype=np.float32)
        bases = bases_at(self.ground.axes, positions)
        for rows, modes in zip(bases, expansion.modes[kept].T, strict=True):
            terms[modes > 0] *= np.ascontiguousarray(rows.T, dtype=np.float32)[modes[modes > 0] - 1]
        ground = self.ground.centre + self.ground.spread * (terms.T @ coefficients[kept].astype(np.float32))
        return ground + self._chances(bases) * (self.plateau - ground)


def _features(axes: Sequence[Axis], bases: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The columns of z, and which of them belong to a flat edge."""
    lines = [rows if axis.choices else rows[:, :1] for axis, rows in zip(axes, bases, strict=True)]
    bends = [rows[:, 1:2] for axis, rows in zip(axes, bases, strict=True) if not axis.choices]
    twists = [a * b for a, b in combinations(lines, 2) if 1 in (a.shape[1], b.shape[1])] if len(axes) <= 12 else []
    columns = np.hstack([np.ones((len(bases[0]), 1)), *lines, *bends, *twists])
    return columns, np.arange(columns.shape[1]) <= sum(line.shape[1] for line in lines)


def _worse_group(y: np.ndarray) -> np.ndarray | None:
    """The worst values if many are alike; or else the upper part of Otsu's split, if it is tight."""
    ordered, n = np.sort(y), len(y)
    alike = ordered[ordered > ordered[-1] - 0.01 * np.ptp(y)]
    if len(alike) >= SMALLEST_SIDE:
        return alike
    counts = np.arange(1, n)
    split = (np.cumsum(ordered - y.mean())[:-1] ** 2 / (counts * (n - counts))).argmax() + 1
    better, worse = ordered[:split], ordered[split:]
    tight = np.median(abs(worse - np.median(worse))) < 0.17 * (np.median(worse) - better.mean())
    return worse if tight and len(worse) >= SMALLEST_SIDE else None


def _fit_edge(features: np.ndarray, flat: np.ndarray, odds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Expectation propagation for z, where `odds` is each value's own chance of being the plateau's.

    Gives the coefficients' mean and covariance, and each trial's chance of the plateau judged from the others alone.
    """
    prior = np.where(flat, 9.0, 0.3)
    precision, shift = np.zeros(len(odds)), np.zeros(len(odds))
    for sweep in range(80):
        covariance = np.linalg.inv(np.diag(1 / prior) + (features.T * precision) @ features)
        mean = covariance @ (features.T @ shift)
        variance = (features @ covariance * features).sum(axis=1)
        others_variance = variance / np.maximum(1 - precision * variance, 1e-6)
        others_mean = others_variance * (features @ mean / variance - shift)
        width = np.sqrt(1 + others_variance)
        z = others_mean / width
        chance = ndtr(z)
        pull = (2 * odds - 1) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / (odds * chance + (1 - odds) * (1 - chance))
        bend = np.maximum(pull * (pull + z), 0) / width**2
        wanted = bend / np.maximum(1 - bend * others_variance, 1e-6)
        precision += 0.5 * (wanted - precision)
        shift += 0.5 * (wanted * others_mean + pull / width * (1 + wanted * others_variance) - shift)
        if sweep > 8:
            # MacKay's update, with a charge on each curved term so that a flat edge stays flat.
            used = np.maximum(1 - covariance.diagonal() / prior, 1e-9)
            learnt = mean**2 / (used + np.where(flat, 0.1, 0.5))
            prior = np.sqrt(prior * learnt.clip(0.01, STEEPEST**2))
    return mean, covariance, chance


def find_cliff(plain: Surrogate, positions: np.ndarray) -> Cliff | None:
    """The two-part surrogate, if it predicts left-out trials better than the plain one."""
    y, searched = plain.y, plain.searched
    even = plain.even
    worse = _worse_group(y[even]) if plain.detected else None
    if worse is None:
        return None
    plateau = float(np.median(worse))
    # The upper half alone, since the lower is mixed with the worst of the ground.
    scatter = max(1.48 * float(np.median(worse[worse >= plateau] - plateau)), 0.01)
    fallen = y > plateau - 2.5 * scatter
    features, flat = _features(plain.axes, plain.bases)
    start = None
    for _ in range(3):
        if min(fallen.sum(), (~fallen).sum()) < SMALLEST_SIDE:
            return None
        ground = Surrogate(plain.axes, positions[~fallen], y[~fallen], searched[~fallen], start)
        expected = ground.mean(positions)
        expected[~fallen] = y[~fallen] - ground.spread * ground.left_out_errors
        noise = ground.spread**2 * ground.kernel.noise(searched)
        doubt = ground.deviation(positions) ** 2 + noise + 1e-6
        for_plateau = -(((y - plateau).clip(max=scatter) / scatter) ** 2) / 2 - np.log(scatter)
        for_ground = -((y - expected) ** 2 / doubt + np.log(doubt)) / 2
        odds = (1 + np.tanh((for_plateau - for_ground) / 2)).clip(2e-4, 2 - 2e-4) / 2
        mean, covariance, chance = _fit_edge(features, flat, odds)
        revised = odds * chance > (1 - odds) * (1 - chance)
        if (revised == fallen).all():
            break
        fallen, start = revised, ground.kernel
        if fallen.any():
            plateau, scatter = float(y[fallen].mean()), max(float(y[fallen].std()), 0.01)

    errors = y - (chance * plateau + (1 - chance) * expected)
    if (
        min(fallen.sum(), (~fallen).sum()) < SMALLEST_SIDE
        or errors @ errors >= plain.left_out_errors @ plain.left_out_errors
    ):
        return None
    draws = np.linalg.cholesky(covariance) @ np.random.default_rng(0).standard_normal((len(mean), DRAWS))
    # If one edge sorts every trial, nothing suggests that the seed decides who falls: the doubt is where the edge lies.
    if ((features @ mean > 0) == fallen).all():
        mean, draws = STEEPEST * mean, STEEPEST * draws
    p = ndtr(features @ mean)
    between_seeds = p * y[fallen].var() + (1 - p) * noise + p * (1 - p) * (plateau - expected) ** 2
    return Cliff(
        ground, fallen, float(y[fallen].mean()), mean[:, None] + draws, errors, float(between_seeds[even].mean())
    )
