"""Which trials show the optimizers' inner workings."""

import numpy as np
from optuna.trial import FrozenTrial

from study.analysis.sample import Sample

SHOWN = 5


def recorded(trial: FrozenTrial, key: str) -> list[float | None]:
    """One of a trial's per-epoch curves; empty if it has none."""
    curves = trial.user_attrs.get("curves")
    return list(curves.get(key) or []) if isinstance(curves, dict) else []


def _ranked(sample: Sample, key: str) -> list[FrozenTrial]:
    ranked = (sample.trials[row] for row in np.argsort(sample.scores, kind="stable"))
    return [trial for trial in ranked if recorded(trial, key)]


def best_trials(sample: Sample, key: str) -> list[FrozenTrial]:
    return _ranked(sample, key)[:SHOWN]


def best_by_start(sample: Sample) -> list[FrozenTrial]:
    """The best SGD-G2 trial in each stretch of h0's range, or just the best if h0 is fixed."""
    axis = next((axis for axis in sample.axes if axis.name == "h0"), None)
    if axis is None:
        return best_trials(sample, "h")
    best: dict[int, FrozenTrial] = {}
    for trial in _ranked(sample, "h"):
        if "h0" in trial.params:
            best.setdefault(min(int(axis.position(trial.params["h0"]) * SHOWN), SHOWN - 1), trial)
    return [best[stretch] for stretch in sorted(best)]
