"""A Gaussian process fitted to trials: its predictions, and draws of it as sums of orthonormal terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.analysis.axes import Axis
from study.analysis.surrogate.detection import stands_out
from study.analysis.surrogate.kernel import Kernel, bases_at, drop_idle_axes, fit_kernel

TUNING_TRIALS = 400
TERMS = 1500
DRAWS = 200


@dataclass(frozen=True, eq=False)
class Expansion:
    """The standardised surrogate as Σ_r c_r Π_j φ_j,modes[r, j], where mode 0 is the constant 1."""

    modes: np.ndarray  # terms × axes
    mean: np.ndarray  # terms
    draws: np.ndarray  # terms × DRAWS


class Surrogate:
    def __init__(
        self,
        axes: Sequence[Axis],
        positions: np.ndarray,
        scores: np.ndarray,
        searched: np.ndarray,
        start: Kernel | None = None,
        sparse: bool = False,
    ) -> None:
        self.axes = axes
        self.searched = searched.astype(float)
        # Searched trials predict one another well and say little of the rest of the space.
        self.even = self.searched == 0 if (self.searched == 0).sum() >= 10 else np.ones(len(scores), dtype=bool)
        peak = abs(scores).max() or 1.0  # squares of a foreign study's values may overflow
        self.flat = bool(np.ptp(scores) == 0)
        self.centre = float((scores / peak).mean() * peak)
        self.spread = 0.0 if self.flat else float((scores / peak).std() * peak)
        self.y = (scores - self.centre) / (self.spread or np.inf)
        self.bases = bases_at(self.axes, positions)

        some = np.linspace(0, len(scores) - 1, min(len(scores), TUNING_TRIALS)).astype(int)
        y, chosen = self.y[some], self.searched[some]
        tuning = [rows[some] for rows in self.bases]
        self.kernel = fit_kernel(axes, tuning, y, chosen, start)
        if sparse and not self.flat:
            self.kernel = drop_idle_axes(self.kernel, tuning, y, chosen)
        self.inverse = self.kernel.inverse(self.kernel.factors(self.bases, self.bases), self.searched)[0]
        self.weights = self.inverse @ self.y

    @cached_property
    def detected(self) -> bool:
        """Whether any effect stands out from the noise."""
        if self.flat:
            return False
        # Left-out errors flatter settings that were fitted to the same trials, so they only count when very small.
        plain_to_see = len(self.y) >= 10 * len(self.axes) + 20 and np.mean(self.left_out_errors**2) < 0.25
        return bool(plain_to_see) or stands_out(self.bases, self.y, self.searched)

    @property
    def left_out_errors(self) -> np.ndarray:
        """Each standardised value less its prediction from all the other trials."""
        return self.weights / self.inverse.diagonal()

    def _covariance(self, left: list[np.ndarray], right: list[np.ndarray]) -> np.ndarray:
        return self.kernel.signal(self.kernel.factors(left, right))

    def mean(self, positions: np.ndarray) -> np.ndarray:
        return self.centre + self.spread * (self._covariance(bases_at(self.axes, positions), self.bases) @ self.weights)

    def deviation(self, positions: np.ndarray) -> np.ndarray:
        """Standard deviation of the noise-free score."""
        bases = bases_at(self.axes, positions)
        cross = self._covariance(bases, self.bases)
        prior = self.kernel.variances(bases)
        return self.spread * np.sqrt(np.maximum(prior - (cross @ self.inverse * cross).sum(axis=1), 0))

    def _strongest_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The modes and prior variances of every main effect's terms and the TERMS largest others."""
        kernel, d = self.kernel, len(self.axes)
        modes, variances = np.zeros((1, 0), dtype=int), np.array([kernel.variance])
        main_modes, main_variances = [np.zeros((1, d), dtype=int)], [np.array([kernel.variance + 1])]
        for j in range(d):
            shares = kernel.spectra[j][0]
            grown = np.outer(variances, np.r_[1, kernel.joint[j] * shares])
            row, mode = np.unravel_index(np.argsort(-grown, axis=None)[:TERMS], grown.shape)
            modes, variances = np.c_[modes[row], mode], grown[row, mode]
            main_modes.append(np.outer(np.arange(1, len(shares) + 1), np.arange(d) == j))
            main_variances.append((kernel.variance * kernel.joint[j] + kernel.additive[j]) * shares)
        mixed = (modes > 0).sum(axis=1) > 1
        return np.vstack([*main_modes, modes[mixed]]), np.concatenate([*main_variances, variances[mixed]])

    @cached_property
    def expansion(self) -> Expansion:
        modes, variances = self._strongest_terms()
        n = len(self.y)
        terms = np.ones((len(modes), n))
        for rows, mode in zip(self.bases, modes.T, strict=True):
            terms *= np.vstack([np.ones(n), rows.T])[mode]
        gain = variances[:, None] * terms

        # Matheron's rule: a draw from the prior, moved by what the data say of its error. Terms too small to keep
        # disturb the data as noise does.
        rng = np.random.default_rng(0)
        whole = self.kernel.variances(self.bases)
        noise = self.kernel.noise(self.searched) + np.maximum(whole - (gain * terms).sum(axis=0), 0)
        prior = np.sqrt(variances)[:, None] * rng.standard_normal((len(modes), DRAWS))
        seen = terms.T @ prior + np.sqrt(noise)[:, None] * rng.standard_normal((n, DRAWS))
        seen += np.outer(self.searched, np.sqrt(self.kernel.offset) * rng.standard_normal(DRAWS))
        return Expansion(modes, gain @ self.weights, prior + gain @ (self.inverse @ (self.y[:, None] - seen)))
