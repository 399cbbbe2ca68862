"""The surrogate's covariance, and the fit of its settings.

Each axis j has functions φ_jm that are orthonormal and have mean zero under uniform sampling, from the straight line
up to fine ripples, and a kernel k_j = Σ_m s_jm φ_jm φ_jm whose spectrum s_j has a fitted width and decay. Then

    K = σ² Π_j (1 + w_j k_j) + Σ_j a_j k_j + noise.

Products of the φ are orthonormal too, so each belongs to exactly one term of Sobol's decomposition. This is the ANOVA
kernel of Durrande, Ginsbourger, Roustant and Carraro ("ANOVA Kernels and RKHS of Zero Mean Functions", 2013), with
additive terms of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from study.analysis.axes import Axis

MODES = 32  # of an axis: ripples down to a sixteenth of its range
NOISE_FLOOR = 1e-5  # keeps the covariance of noise-free values invertible
# Mean and standard deviation of the logarithm of each setting, for values standardised to variance 1. They are vague:
# most parameters do little, effects are smooth, and the noise may be anything.
SHARED_PRIOR = np.array([(-1.0, 2.0), (-3.0, 4.0), (0.0, 2.0)])  # σ², noise, and the marked trials' noise over that
AXIS_PRIOR = np.array([(-3.5, 2.5), (-4.0, 3.0), (0.5, 0.8), (0.9, 0.4)])  # w, a, width, decay
_SHARED = len(SHARED_PRIOR)
STEPS_AFRESH, STEPS_FROM_A_START = 40, 20  # of L-BFGS


@lru_cache(maxsize=64)
def node_basis(axis: Axis) -> np.ndarray:
    """The φ at the axis's nodes, smoothest first: the eigenfunctions of a centred Matérn 3/2 kernel."""
    distance = abs(axis.nodes[:, None] - axis.nodes)
    covariance = np.eye(len(distance)) if axis.choices else (1 + distance) * np.exp(-distance)
    root = np.sqrt(axis.weights)
    centre = np.eye(len(root)) - np.outer(root, root)
    vectors = np.linalg.eigh(centre @ (root[:, None] * covariance * root) @ centre)[1][:, ::-1]
    count = len(root) - 1 if axis.choices else min(MODES, len(root) - 1)
    return vectors[:, :count] / root[:, None]


def basis(axis: Axis, positions: np.ndarray) -> np.ndarray:
    place = np.interp(positions, axis.nodes, np.arange(len(axis.nodes)))
    below = np.minimum(place.astype(int), len(axis.nodes) - 2)
    fraction = (place - below)[:, None]
    table = node_basis(axis)
    return table[below] * (1 - fraction) + table[below + 1] * fraction


def bases_at(axes: Sequence[Axis], positions: np.ndarray) -> list[np.ndarray]:
    return [basis(axis, column) for axis, column in zip(axes, positions.T, strict=True)]


@dataclass(frozen=True, eq=False)
class Kernel:
    axes: Sequence[Axis]
    logs: np.ndarray

    @property
    def variance(self) -> float:
        return float(np.exp(self.logs[0]))

    @property
    def joint(self) -> np.ndarray:
        return np.exp(self.logs[_SHARED::4])

    @property
    def additive(self) -> np.ndarray:
        return np.exp(self.logs[_SHARED + 1 :: 4])

    def noise(self, marked: np.ndarray) -> np.ndarray:
        return np.exp(self.logs[1] + self.logs[2] * marked) + NOISE_FLOOR

    @cached_property
    def spectra(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each s_j, which sums to 1, and its derivatives by the logarithms of its width and its decay."""
        return [self._spectrum(j) for j in range(len(self.axes))]

    def _spectrum(self, j: int) -> tuple[np.ndarray, np.ndarray]:
        width, decay = np.exp(self.logs[_SHARED:].reshape(-1, 4)[j, 2:])
        # Categories have no order, so no mode is smoother than another.
        order = np.arange(node_basis(self.axes[j]).shape[1]) * (not self.axes[j].choices)
        ratio = (order / width) ** 2
        shares = (1 + ratio) ** -decay
        shares /= shares.sum()
        slopes = np.array([2 * decay * ratio / (1 + ratio), -decay * np.log1p(ratio)])
        return shares, shares * (slopes - (slopes @ shares)[:, None])

    def factors(self, left: Sequence[np.ndarray], right: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [(a * self.spectra[j][0]) @ b.T for j, (a, b) in enumerate(zip(left, right, strict=True))]

    def signal(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        product, total = np.array(self.variance), np.array(1.0)  # the 1 is the unknown mean's variance
        for factor, joint, additive in zip(factors, self.joint, self.additive, strict=True):
            product = product * (1 + joint * factor)
            total = total + additive * factor
        return product + total

    def variances(self, bases: Sequence[np.ndarray]) -> np.ndarray:
        """The diagonal of the signal's covariance."""
        return self.signal([rows**2 @ shares for rows, (shares, _) in zip(bases, self.spectra, strict=True)])

    def strongest_terms(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The modes and prior variances of the constant, every main effect's terms, and the `count` largest others."""
        d = len(self.axes)
        modes, variances = np.zeros((1, 0), dtype=int), np.array([self.variance])
        main_modes, main_variances = [np.zeros((1, d), dtype=int)], [np.array([self.variance + 1])]
        for j, (shares, _) in enumerate(self.spectra):
            grown = np.outer(variances, np.r_[1, self.joint[j] * shares])
            row, mode = np.unravel_index(np.argsort(-grown, axis=None)[:count], grown.shape)
            modes, variances = np.c_[modes[row], mode], grown[row, mode]
            main_modes.append(np.outer(np.arange(1, len(shares) + 1), np.arange(d) == j))
            main_variances.append((self.variance * self.joint[j] + self.additive[j]) * shares)
        mixed = (modes > 0).sum(axis=1) > 1
        return np.vstack([*main_modes, modes[mixed]]), np.concatenate([*main_variances, variances[mixed]])

    def inverse(self, factors: Sequence[np.ndarray], marked: np.ndarray) -> tuple[np.ndarray, float]:
        """K⁻¹ and log det K."""
        covariance = self.signal(factors) + np.diag(self.noise(marked))
        root, failed = lapack.dpotrf(covariance, lower=True)
        if failed:
            raise np.linalg.LinAlgError("The covariance is not positive definite.")
        lower = lapack.dpotri(root, lower=True)[0]
        return lower + lower.T - np.diag(lower.diagonal()), 2 * np.log(root.diagonal()).sum()


def misfit(kernel: Kernel, bases: list[np.ndarray], y: np.ndarray, marked: np.ndarray) -> tuple[float, np.ndarray]:
    """The negative log marginal likelihood, averaged over the columns of y, and its gradient by `kernel.logs`."""
    factors = kernel.factors(bases, bases)
    inverse, log_determinant = kernel.inverse(factors, marked)
    weights = inverse @ y
    slope = (inverse - weights @ weights.T / y.shape[1]) / 2
    terms = [1 + joint * factor for joint, factor in zip(kernel.joint, factors, strict=True)]
    # A term can be zero, so the product of the others is built from both ends, not by division.
    before = [kernel.variance * slope]
    for term in terms:
        before.append(before[-1] * term)
    gradient = np.empty_like(kernel.logs)
    by_noise = slope.diagonal() * (kernel.noise(marked) - NOISE_FLOOR)
    gradient[:_SHARED] = before[-1].sum(), by_noise.sum(), by_noise @ marked
    after = np.array(1.0)
    for j in reversed(range(len(bases))):
        shares, slopes = kernel.spectra[j]
        joint = kernel.joint[j] * ((before[j] * after) @ bases[j] * bases[j]).sum(axis=0)
        additive = kernel.additive[j] * (slope @ bases[j] * bases[j]).sum(axis=0)
        gradient[_SHARED:].reshape(-1, 4)[j] = joint @ shares, additive @ shares, *(slopes @ (joint + additive))
        after = after * terms[j]
    return ((y * weights).sum() / y.shape[1] + log_determinant) / 2, gradient


def fit_kernel(
    axes: Sequence[Axis], bases: list[np.ndarray], y: np.ndarray, marked: np.ndarray, start: Kernel | None = None
) -> Kernel:
    """The most probable settings."""
    centre, spread = np.vstack([SHARED_PRIOR, *[AXIS_PRIOR] * len(axes)]).T

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            value, gradient = misfit(Kernel(axes, logs), bases, y, marked)
        except np.linalg.LinAlgError:
            return 1e10, np.zeros_like(logs)
        distance = (logs - centre) / spread
        return value + distance @ distance / 2, gradient + distance / spread

    found = minimize(
        objective,
        centre if start is None else start.logs,
        jac=True,
        method="L-BFGS-B",
        bounds=list(zip(centre - 4 * spread, centre + 3 * spread, strict=True)),
        options={"maxfun": STEPS_AFRESH if start is None else STEPS_FROM_A_START, "ftol": 1e-4, "maxcor": 30},
    )
    return Kernel(axes, found.x)
