"""How far each parameter may stray from the recommended setting."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import ndtri

from study.analysis.axes import Axis, line_through
from study.analysis.effects import Curve, curve
from study.analysis.model import Model
from study.analysis.optimum import Setting
from study.analysis.surrogate.warped import Surrogate

TOLERATED_SHARE = 0.25  # of the way from the best setting to a typical one, if seeds differ by less than that
Z90 = float(ndtri(0.95))
EDGE = 0.06  # of a range: a best value this near its end may lie beyond it
INWARD = 0.4  # of a range: where the metric must be clearly worse, for that end to be called the better


@dataclass(frozen=True, eq=False)
class Slice:
    """One parameter varied, with the others at their recommended values."""

    curve: Curve
    recommended: float  # a position
    safe: np.ndarray  # the positions known to be within the limit; empty if that is unknown
    doubts: tuple[float, float]  # at its first and last: how near the pessimistic value is to the limit, up to 1
    edge: Literal["low", "high"] | None  # the end of the sampled range towards which the metric still improves

    @property
    def safe_everywhere(self) -> bool:
        return len(self.safe) == len(self.curve.positions)

    @property
    def safe_values(self) -> tuple[Any, Any] | list[Any] | None:
        """As Optuna would hold them."""
        axis = self.curve.axis
        if not len(self.safe):
            return None
        values = [axis.value(position) for position in self.safe.tolist()]
        return values if axis.choices else (values[0], values[-1])

    @property
    def safe_text(self) -> str:
        axis = self.curve.axis
        if not len(self.safe):
            return "unknown"
        if axis.choices:
            return ", ".join(axis.text(position) for position in self.safe)
        ends = [axis.text(self.safe[0]), axis.text(self.safe[-1])]
        return " to ".join(dict.fromkeys(ends[::-1] if axis.complement else ends))


@dataclass(frozen=True, eq=False)
class Safety:
    limit: float  # the worst value that counts as safe, in the metric's units
    slices: dict[str, Slice]


def find_safe_ranges(model: Model, best: Setting, noise: float, stated: float = -np.inf) -> Safety:
    """`noise` and `stated`, the setting's expected value, are scores. A position is safe if all its band is."""
    sample, surrogate = model.sample, model.of_the_good
    if len(tested := np.flatnonzero(sample.confirming & ~sample.failed)):
        surrogate = surrogate.with_more(
            sample.positions[tested], np.minimum(sample.scores[tested], surrogate.warp.worst)
        )
    level = max(float(surrogate.band(best.point[None], 0)[0, 0]), stated)
    typical = model.surrogate.warp.origin + model.surrogate.warp.unit
    tolerance = max(noise, TOLERATED_SHARE * (typical - level))
    slices = {
        axis.name: _slice(model, surrogate, best, j, level, tolerance)
        for j, axis in enumerate(sample.axes)
        if axis.name in best.params
    }
    return Safety(float(sample.scale.value(level + tolerance)), slices)


def _slice(model: Model, surrogate: Surrogate, best: Setting, j: int, level: float, tolerance: float) -> Slice:
    axis, here = model.sample.axes[j], best.point[j]
    positions = axis.snapped(axis.grid(48))
    positions = np.unique(np.r_[positions[abs(positions - here) > 1e-9], here])
    line, centre = line_through(best.point, j, positions), int(np.searchsorted(positions, here))
    band = surrogate.band(line, Z90)
    allowed = model.hazards.allow(line) & _drawable(model, best, axis, positions)
    safe = allowed & (band[2] <= level + tolerance)
    if not axis.choices:
        stretch = np.cumsum(~safe)
        safe &= (stretch == stretch[centre]) & safe[centre]
    if not (model.detection.anything or model.sample.is_ample) or (safe.sum() < 2 and not axis.levels):
        safe[:] = False
    nearness = ((band[2] - level) / (tolerance or np.inf))[safe].tolist() or [0.0]
    edge = _edge(axis, positions, band, tolerance, allowed) if model.detection.anything else None
    return Slice(curve(model, axis, positions, band), here, positions[safe], (nearness[0], nearness[-1]), edge)


def _drawable(model: Model, best: Setting, axis: Axis, positions: np.ndarray) -> np.ndarray:
    """Where ranges depend on one another, the recommendation is a trial, whose own range holds for this parameter."""
    if not model.sample.dependent or axis.choices:
        return np.ones(len(positions), bool)
    own: Any = next(t for t in model.sample.trials if t.params == best.params).distributions[axis.name]
    return np.array([own.low <= axis.value(position) <= own.high for position in positions.tolist()])


def _edge(
    axis: Axis, positions: np.ndarray, band: np.ndarray, tolerance: float, allowed: np.ndarray
) -> Literal["low", "high"] | None:
    scores, _, pessimistic = band
    best = scores.argmin()
    along = (positions - positions[0]) / (positions[-1] - positions[0])
    low = along[best] <= EDGE
    if axis.choices or EDGE < along[best] < 1 - EDGE or not allowed[0 if low else -1]:
        return None
    # The lowest point of a level stretch may fall at its end by chance.
    inward = np.interp(INWARD if low else 1 - INWARD, along, scores)
    return ("low" if low else "high") if inward > max(scores[best] + tolerance / 2, pessimistic[best]) else None
