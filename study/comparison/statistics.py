"""Intervals over seeds, and the best value to expect from a budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.05


@dataclass(frozen=True)
class Interval:
    mean: float
    half_width: float

    @property
    def sign(self) -> int:
        """0 while the interval holds 0."""
        return int(math.copysign(1, self.mean)) if abs(self.mean) > self.half_width else 0


def mean_interval(values: Sequence[float], comparisons: int = 1, resolution: float = 0) -> Interval:
    """Student's interval, widened (Bonferroni) so that `comparisons` of them hold together.

    Accuracies come in steps of `resolution`, so a few seeds can agree exactly by chance. That is not certainty.
    """
    spread = max(float(np.std(values, ddof=1)), resolution / 2)
    quantile = stdtrit(len(values) - 1, 1 - LEVEL / (2 * comparisons))
    return Interval(float(np.mean(values)), float(quantile * spread / math.sqrt(len(values))))


def expected_best(values: Sequence[float], budget: int, minimize: bool) -> float:
    """The mean, over all subsets of `budget` values, of the subset's best."""
    ranked, n = sorted(values, reverse=not minimize), len(values)
    # The chance that a subset avoids the i best values.
    avoids = np.cumprod([1.0, *(max(0, n - budget - i) / (n - i) for i in range(n))])
    return float(-np.diff(avoids) @ ranked)
