"""The best settings according to a surrogate, and how far each may stray."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from study.analysis.axes import Axis
from study.analysis.effects import Curve, curve, grid, in_units
from study.analysis.indices import Z90
from study.analysis.sample import Sample
from study.analysis.surrogate import Surrogate

CAUTION = 0.5  # standard deviations charged to a setting, so that a guess far from any trial does not win
LEAST_TOLERANCE = 0.05  # of the gap between the best settings and the median survey trial
EDGE = 0.06
CENTRING = 0.01  # breaks ties, so that a parameter with no effect is not sent to the end of its range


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
    """A surrogate of asinh(score), which keeps the detail among the good trials and flattens the far cliffs."""

    def __init__(self, sample: Sample, plain: Surrogate) -> None:
        scores = sample.scores
        self.origin = scores.min()
        sound = scores[plain.even & ~sample.diverged & (scores < scores.max()) & (scores > self.origin)]
        self.unit = (np.quantile(sound, 0.3) - self.origin) if len(sound) else (plain.spread or 1.0)
        warped = np.arcsinh((scores - self.origin) / self.unit)
        self.surrogate = Surrogate(sample.axes, sample.positions, warped, sample.searched)

    def score(self, warped: Any) -> Any:
        return self.origin + self.unit * np.sinh(warped)

    def cautious(self, positions: np.ndarray) -> np.ndarray:
        return self.surrogate.mean(positions) + CAUTION * self.surrogate.deviation(positions)


def _line(point: np.ndarray, j: int, positions: np.ndarray) -> np.ndarray:
    points = np.tile(point, (len(positions), 1))
    points[:, j] = positions
    return points


def _best_point(sample: Sample, model: _Magnified) -> tuple[np.ndarray, np.ndarray]:
    """The position, and which parameters exist there."""
    candidates = np.argsort(model.surrogate.mean(sample.positions), kind="stable")[:100]
    start = candidates[model.cautious(sample.positions[candidates]).argmin()]
    point = sample.positions[start].copy()
    # In a conditional space only a combination that was drawn is known to exist.
    if sample.active.all() and not model.surrogate.flat:
        for _ in range(3):
            for j, axis in enumerate(sample.axes):
                options = np.r_[point[j], grid(axis, 2)]
                costs = model.cautious(_line(point, j, options)) + CENTRING * (options - 0.5) ** 2
                point[j] = axis.position(axis.value(options[costs.argmin()]))
    return point, sample.active[start]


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


def find_optimum(sample: Sample, plain: Surrogate) -> Optimum:
    model = _Magnified(sample, plain)
    surrogate = model.surrogate
    point, active = _best_point(sample, model)
    warped = surrogate.mean(point[None])[0]
    best = model.score(warped)

    # Noise is seldom the same everywhere, so it is read from the trials that the surrogate rates best.
    expected = surrogate.y - surrogate.left_out_errors
    good = np.argsort(expected, kind="stable")[: max(10, len(expected) // 5)]
    scatter = surrogate.spread * min(
        1.48 * np.median(abs(surrogate.left_out_errors[good])), surrogate.kernel.noise(surrogate.searched).max() ** 0.5
    )
    noise = (model.score(warped + scatter) - model.score(warped - scatter)) / 2
    tolerance = max(noise, LEAST_TOLERANCE * (np.median(sample.scores[plain.even]) - best))
    detected = surrogate.detected or plain.detected

    slices = {}
    for j in np.flatnonzero(active).tolist():
        axis = sample.axes[j]
        positions = grid(axis, 2)
        positions = np.unique(np.r_[positions[abs(positions - point[j]) > 1e-9], point[j]])
        line = _line(point, j, positions)
        scores = model.score(surrogate.mean(line) + Z90 * np.outer([0, -1, 1], surrogate.deviation(line)))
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
