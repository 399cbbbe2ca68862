"""Whether the parameters affect the values at all, and which of them plainly do."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from study.analysis.sample import Sample
from study.analysis.surrogate.endings import foretells, level_and_slope
from study.analysis.surrogate.kernel import bases_at

SHUFFLES = 2000
FALSE_ALARMS, FALSE_ALARMS_IF_AMPLE = 0.04, 0.002  # a small study needs the power, and a large one can spare it
SECOND_TEST = 0.2  # of the first of those rates
TRIALS_PER_TERM = 12  # a study with fewer is not asked about finer shapes, which would only dilute the test
MOST_PAIRED_AXES = 12


@dataclass(frozen=True)
class Detection:
    anything: bool
    names: frozenset[str] = frozenset()  # parameters that stand out alone


def stands_out(sample: Sample, rows: np.ndarray, values: np.ndarray, strictness: float = 1) -> Detection:
    """A permutation test on normal scores of ranks, so that noise of any shape raises false alarms at the same rate.

    It projects them on smooth functions of each parameter, of each pair and of all, and corrects for asking so many
    questions by the largest statistic (Westfall and Young, "Resampling-Based Multiple Testing", 1993). Searched trials
    are shuffled among themselves, since a pruner keeps the lucky seeds.
    """
    if len(rows) < 2 or np.ptp(values) == 0:
        return Detection(False)
    rng, searched = np.random.default_rng(0), sample.searched[rows]
    shuffled = np.empty((len(rows), SHUFFLES + 1), dtype=np.float32)
    for group in (group for group in (searched, ~searched) if group.any()):
        scores = ndtri((rankdata(values[group]) - 0.5) / group.sum())
        copies = np.tile(scores - scores.mean(), (SHUFFLES + 1, 1))
        copies[1:] = rng.permuted(copies[1:], axis=1)
        shuffled[group] = copies.T

    def energy(columns: np.ndarray) -> np.ndarray:
        return ((columns.T.astype(np.float32) @ shuffled) ** 2).sum(axis=0)

    bases = bases_at(sample.axes, sample.positions[rows])
    counts = [count for count in (1, 2, 4, 8) if count <= max(2, len(rows) / TRIALS_PER_TERM)]
    alone = [
        (axis.name, energy(functions if axis.choices else functions[:, :count]))
        for axis, functions in zip(sample.axes, bases, strict=True)
        for count in counts
    ]
    tests = [statistic for _, statistic in alone]
    tests += [energy(np.hstack([functions[:, :count] for functions in bases])) for count in counts[:2]]
    if len(counts) > 2 and len(bases) <= MOST_PAIRED_AXES:
        tests += [energy((a[:, :2, None] * b[:, None, :2]).reshape(len(rows), -1)) for a, b in combinations(bases, 2)]
    # The cube root makes sums of squares nearly normal (Wilson and Hilferty, 1931), and so comparable.
    roots = np.cbrt(tests)
    statistics = (roots - roots.mean(axis=1, keepdims=True)) / (roots.std(axis=1, keepdims=True) + 1e-9)
    level = FALSE_ALARMS_IF_AMPLE if len(rows) >= sample.ample else strictness * FALSE_ALARMS
    significant = (statistics.max(axis=0) >= statistics[:, :1]).mean(axis=1) <= level
    names = frozenset(name for (name, _), found in zip(alone, significant, strict=False) if found)
    return Detection(bool(significant.any()), names)


def detect(sample: Sample, ends: np.ndarray) -> Detection:
    """From what was recorded. Inferred ends are made from the settings, so they would show an effect in any case."""
    known = np.flatnonzero(np.isfinite(ends[:, 0]) & ~sample.stopped & ~sample.confirming)
    step = min((max(sample.curves[row]) for row in np.flatnonzero(sample.stopped)), default=None)
    if step is None or not foretells(sample, step):
        return stands_out(sample, known, ends[known, 0])
    # Every trial has an early level, and that foretells the end. Who has an end was a matter of choice.
    rows = np.flatnonzero([bool(curve) for curve in sample.curves] & ~sample.confirming)
    early = stands_out(sample, rows, np.array([level_and_slope(sample.curves[row], step)[0] for row in rows]))
    late = stands_out(sample, known, ends[known, 0], SECOND_TEST)
    return Detection(early.anything or late.anything, late.names or early.names)
