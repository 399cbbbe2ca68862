"""What a parameter, or a pair, does to the metric on average over all the other parameters."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from study.analysis.axes import Axis, even_points
from study.analysis.indices import T90, Sensitivity
from study.analysis.model import Model
from study.analysis.surrogate.warped import Surrogate

BACKGROUND = 128  # settings of the other parameters
CURVE_DRAWS = 16


@dataclass(frozen=True, eq=False)
class Curve:
    """The metric along one axis, in its own units, with a 90% band."""

    axis: Axis
    positions: np.ndarray
    values: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class Map:
    x: Axis
    y: Axis
    x_positions: np.ndarray
    y_positions: np.ndarray
    values: np.ndarray  # y × x, in the metric's units


def curve(model: Model, axis: Axis, positions: np.ndarray, scores: np.ndarray) -> Curve:
    """`scores` has three rows: the estimate and the ends of its band."""
    values, *ends = model.sample.scale.value(scores)
    return Curve(axis, positions, values, np.minimum(*ends), np.maximum(*ends))


def _averaged(surrogate: Surrogate, kept: list[int], points: np.ndarray, draws: int = 0) -> np.ndarray:
    """Partial dependence (Friedman, 2001) at `points` of the kept axes: for each of some draws, or for their mean."""
    expansion = surrogate.process.expansion
    along = np.prod([expansion.factor(j, column) for j, column in zip(kept, points.T, strict=True)], axis=0)
    others = expansion.terms(even_points(expansion.axes, BACKGROUND), without=kept)
    columns = expansion.coefficients.T[:draws] if draws else [expansion.coefficients.mean(axis=1)]
    return np.array([surrogate.expected(along * column @ others.T).mean(axis=1) for column in columns])


def average_curves(model: Model) -> dict[str, Curve]:
    curves = {}
    for j, axis in enumerate(model.sample.axes):
        points = axis.grid(32)[:, None]
        (mean,) = _averaged(model.surrogate, [j], points)
        jackknife = np.mean([(_averaged(half, [j], points)[0] - mean) ** 2 for half in model.halves], axis=0)
        deviation = np.sqrt(_averaged(model.surrogate, [j], points, CURVE_DRAWS).var(axis=0) + jackknife)
        curves[axis.name] = curve(model, axis, points[:, 0], mean + T90 * np.outer([0, -1, 1], deviation))
    return curves


def maps(model: Model, indices: Sensitivity) -> list[Map]:
    """The papers' pairs, and the pair that interacts most."""
    sample = model.sample
    names = [axis.name for axis in sample.axes]
    named = sample.record.optimizer.pairs if sample.record else ()
    pairs = [pair for pair in named if set(pair) <= set(names)]
    strongest = next(iter(indices.pairs), None) or next(combinations(names, 2), None)
    if strongest and set(strongest) not in map(set, pairs) and (indices.pairs or not pairs):
        pairs.append(strongest)
    found = []
    for pair in pairs:
        kept = [names.index(name) for name in pair]
        x, y = (sample.axes[j] for j in kept)
        across, up = np.meshgrid(x.grid(24), y.grid(24))
        scores = _averaged(model.surrogate, kept, np.c_[across.ravel(), up.ravel()]).reshape(across.shape)
        found.append(Map(x, y, across[0], up[:, 0], sample.scale.value(scores)))
    return found
