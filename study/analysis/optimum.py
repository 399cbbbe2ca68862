"""The best settings according to a surrogate, and how far each may stray."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from study.analysis.axes import Axis
from study.analysis.effects import Curve, curve, grid, in_units
from study.analysis.indices import Z90
from study.analysis.sample import Sample
from study.analysis.surrogate.cliff import Cliff
from study.analysis.surrogate.process import Surrogate

CAUTION = 0.5  # standard deviations charged to a setting, so that a guess far from any trial does not win
LEAST_TOLERANCE = 0.05  # of the gap between the best settings and the median survey trial
EDGE = 0.06
CENTRING = 0.01  # breaks ties, so that a parameter with no effect goes where the good trials are


@dataclass(frozen=True, eq=False)
class Slice:
    """One parameter varied, with the others at their recommended values."""

    curve: Curve
    recommended: float  # a position
    safe: np.ndarray  # the positions within the tolerance of the best
    edge: Literal["low", "high"] | None  # the end of the sampled range towards which the metric still improves

    @property
    def safe_everywhere(self) -> bool:
        return len(self.safe) == len(self.curve.positions)

    @property
    def safe_text(self) -> str:
        axis = self.curve.axis
        if axis.choices:
            return ", ".join(axis.text(position) for position in self.safe)
        ends = [axis.text(self.safe[0]), axis.text(self.safe[-1])]
        return " to ".join(dict.fromkeys(ends[::-1] if axis.complement else ends))


@dataclass(frozen=True, eq=False)
class Optimum:
    params: dict[str, Any]
    value: float  # predicted, in the metric's units, as is the next
    limit: float  # the worst value that counts as safe
    seed_deviation: float
    slices: dict[str, Slice]
    detected: bool


class _Magnified:
    """A surrogate of asinh(score), which keeps the detail among the good trials and flattens the far slopes.

    A cliff's plateau is left out of the fit, where it would raise ripples, and comes back as a risk.
    """

    def __init__(self, sample: Sample, plain: Surrogate, cliff: Cliff | None) -> None:
        kept = ~cliff.fallen if cliff else np.ones(len(sample.values), dtype=bool)
        scores = sample.scores[kept]
        self.cliff, self.positions, self.active = cliff, sample.positions[kept], sample.active[kept]
        self.plateau = plain.centre + plain.spread * cliff.plateau if cliff else 0.0
        self.origin = scores.min()
        sound = scores[(plain.even & ~sample.diverged)[kept] & (scores < scores.max()) & (scores > self.origin)]
        self.unit = np.median(sound) - self.origin if len(sound) else (plain.spread or 1.0)
        warped = np.arcsinh((scores - self.origin) / self.unit)
        self.surrogate = Surrogate(sample.axes, self.positions, warped, sample.searched[kept], sparse=True)
        # Rated by the other trials, since those picked by their own values would be the lucky ones.
        rating = self.surrogate.y - self.surrogate.left_out_errors
        self.good = np.argsort(rating, kind="stable")[: max(10, len(rating) // 5)]

    def _score(self, warped: Any) -> Any:
        return self.origin + self.unit * np.sinh(warped)

    def band(self, positions: np.ndarray, deviations: float = Z90) -> np.ndarray:
        """Three rows of scores: the expected, the optimistic and the pessimistic."""
        sides = deviations * np.array([0, -1, 1])
        scores = self._score(self.surrogate.mean(positions) + np.outer(sides, self.surrogate.deviation(positions)))
        if self.cliff:
            chances = self.cliff.chances(positions)
            risk = (chances.mean(axis=1) + np.outer(sides, chances.std(axis=1))).clip(0, 1)
            scores += risk * (self.plateau - scores)
        return scores

    def cautious(self, positions: np.ndarray) -> np.ndarray:
        return self.band(positions, CAUTION)[2] / self.unit

    def seed_deviation(self, point: np.ndarray) -> float:
        """Noise is seldom the same everywhere, so it is read from the good trials alone."""
        surrogate = self.surrogate
        noise_share = surrogate.kernel.noise(surrogate.searched) * surrogate.inverse.diagonal()
        scatter = surrogate.spread * np.mean((surrogate.left_out_errors**2 * noise_share)[self.good]) ** 0.5
        warped = surrogate.mean(point[None])[0]
        return float(self._score(warped + scatter) - self._score(warped - scatter)) / 2


def _line(point: np.ndarray, j: int, positions: np.ndarray) -> np.ndarray:
    points = np.tile(point, (len(positions), 1))
    points[:, j] = positions
    return points


def _best_point(sample: Sample, model: _Magnified) -> tuple[np.ndarray, np.ndarray]:
    """The position, and which parameters exist there."""
    start = model.good[model.cautious(model.positions[model.good]).argmin()]
    point, usual = model.positions[start].copy(), np.median(model.positions[model.good], axis=0)
    # In a conditional space only a combination that was drawn is known to exist.
    if sample.active.all() and not model.surrogate.flat:
        for _ in range(3):
            for j, axis in enumerate(sample.axes):
                options = np.r_[point[j], grid(axis, 2)]
                costs = model.cautious(_line(point, j, options)) + CENTRING * (options - usual[j]) ** 2
                point[j] = axis.position(axis.value(options[costs.argmin()]))
    return point, model.active[start]


def _edge(axis: Axis, positions: np.ndarray, band: np.ndarray, tolerance: float) -> Literal["low", "high"] | None:
    if axis.choices:
        return None
    scores, _, pessimistic = band
    best = scores.argmin()
    along = (positions - positions[0]) / (positions[-1] - positions[0])
    if EDGE < along[best] < 1 - EDGE:
        return None
    low = along[best] <= EDGE
    # The lowest point of a level stretch may fall at its end by chance.
    still_improving = np.interp(0.4 if low else 0.6, along, scores) > max(
        scores[best] + tolerance / 2, pessimistic[best]
    )
    return ("low" if low else "high") if still_improving else None


def find_optimum(sample: Sample, plain: Surrogate, cliff: Cliff | None) -> Optimum:
    model = _Magnified(sample, plain, cliff)
    point, active = _best_point(sample, model)
    best, noise = model.band(point[None])[0, 0], model.seed_deviation(point)
    tolerance = max(noise, LEAST_TOLERANCE * (np.median(sample.scores[plain.even]) - best))
    detected = plain.detected or model.surrogate.detected

    slices = {}
    for j in np.flatnonzero(active).tolist():
        axis = sample.axes[j]
        positions = grid(axis, 2)
        positions = np.unique(np.r_[positions[abs(positions - point[j]) > 1e-9], point[j]])
        scores = model.band(_line(point, j, positions))
        within = (scores[0] <= best + tolerance) | (not detected)
        if not axis.choices:
            stretch = np.cumsum(~within)
            within &= stretch == stretch[np.searchsorted(positions, point[j])]
        edge = _edge(axis, positions, scores, tolerance) if detected else None
        slices[axis.name] = Slice(curve(sample, axis, positions, scores), point[j], positions[within], edge)

    params = {name: found.curve.axis.value(found.recommended) for name, found in slices.items()}
    # A parameter with one value belongs to the recommendation where every comparable trial has it.
    alike = [trial for trial, drawn in zip(sample.trials, sample.active, strict=True) if (drawn == active).all()]
    params |= {name: alike[0].params[name] for name in sample.constant if all(name in t.params for t in alike)}
    best = float(max(best, model.origin))
    value = float(in_units(sample, np.array(best)))
    return Optimum(
        params=params,
        value=value,
        limit=float(sample.scale.value(best + tolerance)),
        seed_deviation=abs(float(sample.scale.value(best + noise)) - value),
        slices=slices,
        detected=detected,
    )
