"""What a parameter, or a pair, does to the metric on average over all the other parameters."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from study.analysis.axes import Axis
from study.analysis.indices import Z90, Sensitivity
from study.analysis.sample import Sample
from study.analysis.surrogate.kernel import basis
from study.analysis.surrogate.process import Surrogate

STRETCHES = 3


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


def grid(axis: Axis, stride: int) -> np.ndarray:
    return axis.nodes if axis.choices or len(axis.nodes) <= 32 else np.linspace(0, 1, 96 // stride + 1)


def in_units(sample: Sample, scores: np.ndarray) -> np.ndarray:
    """A smooth surface overshoots beside a cliff, and must not promise an accuracy above 1."""
    seen = sample.scores
    return sample.scale.value(np.clip(scores, seen.min(), seen.max()))


def curve(sample: Sample, axis: Axis, positions: np.ndarray, scores: np.ndarray) -> Curve:
    """`scores` has three rows: the estimate and the ends of its band."""
    values, *ends = in_units(sample, scores)
    return Curve(axis, positions, values, np.minimum(*ends), np.maximum(*ends))


def _averaged(
    surrogate: Surrogate, kept: list[int], positions: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The terms that survive averaging over the other axes, and their factors along each kept axis."""
    modes = surrogate.expansion.modes
    survive = np.delete(modes, kept, axis=1).sum(axis=1) == 0
    factors = [
        np.c_[np.ones(len(along)), basis(surrogate.axes[j], along)][:, modes[survive, j]]
        for j, along in zip(kept, positions, strict=True)
    ]
    return survive, factors


def average_curves(sample: Sample, surrogate: Surrogate) -> dict[str, Curve]:
    # Error on left-out trials beyond the fitted noise, spread over the few trials that settle each stretch of a curve.
    even = surrogate.even
    excess = np.mean((surrogate.left_out_errors**2 - surrogate.kernel.noise(surrogate.searched))[even])
    unforeseen = max(excess, 0) * STRETCHES / even.sum()
    curves = {}
    for j, axis in enumerate(sample.axes):
        positions = grid(axis, 3)
        survive, (factor,) = _averaged(surrogate, [j], [positions])
        deviation = np.sqrt((factor @ surrogate.expansion.draws[survive]).var(axis=1) + unforeseen)
        standardised = factor @ surrogate.expansion.mean[survive] + Z90 * np.outer([0, -1, 1], deviation)
        curves[axis.name] = curve(sample, axis, positions, surrogate.centre + surrogate.spread * standardised)
    return curves


def maps(sample: Sample, surrogate: Surrogate, indices: Sensitivity) -> list[Map]:
    """The papers' pairs, and the pair that interacts most."""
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
        positions = [grid(x, 4), grid(y, 4)]
        survive, (across, up) = _averaged(surrogate, kept, positions)
        scores = surrogate.centre + surrogate.spread * (up * surrogate.expansion.mean[survive]) @ across.T
        found.append(Map(x, y, positions[0], positions[1], in_units(sample, scores)))
    return found
