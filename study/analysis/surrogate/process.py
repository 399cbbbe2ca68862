"""A Gaussian process: its predictions, and draws of it as sums of orthonormal terms.

The formulas are those of Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006, chapters 2 and 5.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.analysis.axes import Axis
from study.analysis.surrogate.kernel import Kernel, bases_at, basis, fit_kernel

TUNING_TRIALS = 256  # the kernel's settings are fitted to at most this many, since each step's cost is cubic
CANDIDATE_TERMS, TERMS = 768, 192  # the largest by their prior variance, and of those the largest by the data
DRAWS = 48
ROUNDING = 1e-12  # of the values: a smaller spread is none


@dataclass(frozen=True, eq=False)
class Expansion:
    """Draws of the process, each Σ_r c_r Π_j φ_j,modes[r, j], where mode 0 is the constant 1."""

    axes: Sequence[Axis]
    modes: np.ndarray  # terms × axes
    coefficients: np.ndarray  # terms × DRAWS

    def factor(self, j: int, positions: np.ndarray) -> np.ndarray:
        """Each term's factor along one axis: positions × terms."""
        return np.c_[np.ones(len(positions)), basis(self.axes[j], positions)].astype(np.float32)[:, self.modes[:, j]]

    def terms(self, positions: np.ndarray, without: Sequence[int] = ()) -> np.ndarray:
        product = np.ones((len(positions), len(self.modes)), np.float32)
        for j in set(range(len(self.axes))) - set(without):
            product *= self.factor(j, positions[:, j])
        return product

    def at(self, positions: np.ndarray) -> np.ndarray:
        return self.terms(positions) @ self.coefficients


class Process:
    """`values` has a row for each trial, and a column for each imputation of those that are not known exactly.

    `marked` trials have a noise level of their own. Predictions pool the imputations by Rubin's rule
    ("Multiple Imputation for Nonresponse in Surveys", 1987).
    """

    def __init__(
        self,
        axes: Sequence[Axis],
        positions: np.ndarray,
        values: np.ndarray,
        marked: np.ndarray,
        start: Kernel | None = None,
        refit: bool = True,
    ) -> None:
        self.axes, self.positions, self.values, self.marked = axes, positions, values, marked
        self.centre, self.spread = float(values.mean()), float(values.std())
        if self.spread < ROUNDING * abs(self.centre):
            self.spread = 0.0
        self._y = (values - self.centre) / (self.spread or np.inf)
        self._bases = bases_at(axes, positions)
        if start is None or refit:
            some = np.linspace(0, len(values) - 1, min(len(values), TUNING_TRIALS)).astype(int)
            start = fit_kernel(axes, [rows[some] for rows in self._bases], self._y[some], marked[some], start)
        self.kernel = start
        self._inverse, self._log_determinant = start.inverse(start.factors(self._bases, self._bases), marked)
        self._weights = self._inverse @ self._y

    @property
    def log_likelihood(self) -> float:
        """Up to a constant."""
        misfit = (self._y * self._weights).sum(axis=0).mean() + self._log_determinant
        return float(-misfit / 2 - len(self._y) * np.log(self.spread or 1))

    @property
    def left_out(self) -> np.ndarray:
        """Each trial's value as the other trials predict it."""
        return self.values.mean(axis=1) - self.spread * self._weights.mean(axis=1) / self._inverse.diagonal()

    def noise(self, marked: bool = False) -> float:
        """The standard deviation between seeds."""
        return self.spread * float(self.kernel.noise(np.array(marked))) ** 0.5

    def _covariance(self, left: list[np.ndarray], right: list[np.ndarray]) -> np.ndarray:
        return self.kernel.signal(self.kernel.factors(left, right))

    def predict(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of the noise-free value."""
        bases = bases_at(self.axes, positions)
        cross = self._covariance(bases, self._bases)
        means = cross @ self._weights
        within = np.maximum(self.kernel.variances(bases) - (cross @ self._inverse * cross).sum(axis=1), 0)
        return self.centre + self.spread * means.mean(axis=1), self.spread * np.sqrt(within + means.var(axis=1))

    def simulate(self, positions: np.ndarray, marked: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Joint draws of new trials' values, noise included: positions × count."""
        bases = bases_at(self.axes, positions)
        cross = self._covariance(bases, self._bases)
        covariance = self._covariance(bases, bases) - cross @ self._inverse @ cross.T
        variances, directions = np.linalg.eigh(covariance + np.diag(self.kernel.noise(marked)))
        root = directions * np.sqrt(variances.clip(0))
        half = rng.standard_normal((len(positions), (count + 1) // 2))
        errors = root @ np.c_[half, -half][:, :count]  # in opposite pairs, so that their mean adds no error
        return self.centre + self.spread * (_columns(cross @ self._weights, count) + errors)

    @cached_property
    def expansion(self) -> Expansion:
        """By Matheron's rule (Wilson et al., "Efficiently Sampling Functions from Gaussian Process Posteriors", 2020).

        A draw from the prior is moved by what the data say of its error. Terms too small to keep count as noise.
        """
        modes, variances = self.kernel.strongest_terms(CANDIDATE_TERMS)
        terms = Expansion(self.axes, modes, np.empty(0)).terms(self.positions).astype(float)
        gain, rng = terms * variances, np.random.default_rng(0)
        dropped = np.maximum(self.kernel.variances(self._bases) - (gain * terms).sum(axis=1), 0)
        noise = np.sqrt(self.kernel.noise(self.marked) + dropped)
        prior = np.sqrt(variances)[:, None] * rng.standard_normal((len(modes), DRAWS))
        seen = terms @ prior + noise[:, None] * rng.standard_normal((len(terms), DRAWS))
        coefficients = self.spread * (prior + gain.T @ (self._inverse @ (_columns(self._y, DRAWS) - seen)))
        coefficients[0] += self.centre
        kept = np.argsort(-(coefficients**2).sum(axis=1), kind="stable")[:TERMS]
        return Expansion(self.axes, modes[kept], coefficients[kept].astype(np.float32))


def _columns(matrix: np.ndarray, count: int) -> np.ndarray:
    return matrix[:, np.arange(count) % matrix.shape[1]]
