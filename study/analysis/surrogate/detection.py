"""Whether the parameters affect the values at all."""

from itertools import combinations

import numpy as np
from scipy.special import ndtri

SHUFFLES = 2000
FALSE_ALARMS = 0.002


def _normal_scores(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    ranks = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
    return ndtri(ranks / len(values))


def stands_out(bases: list[np.ndarray], y: np.ndarray, searched: np.ndarray) -> bool:
    """A permutation test on ranks, so that noise of any shape raises false alarms at the same rate.

    Its statistic is the largest of the values' projections on smooth and on finer functions of each parameter, of each
    pair, and of all together. Searched trials are shuffled among themselves, since a pruner keeps the lucky seeds.
    """
    rng = np.random.default_rng(0)
    shuffled = np.empty((len(y), SHUFFLES + 1), dtype=np.float32)
    for group in (searched == 0, searched == 1):
        if group.any():
            scores = _normal_scores(y[group])
            copies = np.tile(scores - scores.mean(), (SHUFFLES + 1, 1))
            copies[1:] = rng.permuted(copies[1:], axis=1)
            shuffled[group] = copies.T

    def energies(columns: np.ndarray) -> np.ndarray:
        return (columns.T.astype(np.float32) @ shuffled) ** 2

    mains = [energies(rows[:, :8]) for rows in bases]
    tests = [main[:count].sum(axis=0) for main in mains for count in (1, 2, 4, 8)]
    tests += [np.vstack([main[:count] for main in mains]).sum(axis=0) for count in (1, 2, 4)]
    if len(bases) <= 12:
        for a, b in combinations(bases, 2):
            tests.append(energies((a[:, :2, None] * b[:, None, :2]).reshape(len(y), -1)).sum(axis=0))
    # The cube root makes sums of squares nearly normal, and so comparable.
    roots = np.cbrt(tests)
    largest = ((roots - roots.mean(axis=1, keepdims=True)) / (roots.std(axis=1, keepdims=True) + 1e-9)).max(axis=0)
    return bool(np.mean(largest >= largest[0]) <= FALSE_ALARMS)
