"""The indices that the study would have given, had its trials stopped sooner."""

from dataclasses import replace

import numpy as np
from optuna.trial import FrozenTrial

from study.analysis.indices import Sensitivity, fit_surrogates, indices_of
from study.analysis.sample import Sample
from study.analysis.surrogate.process import Surrogate

STOPS = 4
MOST_TRIALS = 128
POINTS = 512


def _value_at(sample: Sample, trial: FrozenTrial, step: int) -> float:
    if sample.guess is None:
        return trial.intermediate_values.get(step, np.nan)
    so_far = [value for epoch, value in trial.intermediate_values.items() if epoch <= step]
    return (min if sample.scale.sign > 0 else max)([sample.guess, *so_far])


def indices_by_epoch(sample: Sample, plain: Surrogate, final: Sensitivity) -> dict[int, Sensitivity]:
    """From the start of the survey, where there is one, at a few epochs spaced geometrically."""
    rows = np.flatnonzero(plain.even)[:MOST_TRIALS]
    steps = sorted({step for row in rows for step in sample.trials[row].intermediate_values})
    if len(steps) < 2:
        return {}
    found = {}
    for step in sorted({steps[round(place) - 1] for place in np.geomspace(1, len(steps), STOPS)}):
        # Our trials' values are their curves' best, so the last epoch is the study's own result.
        if step == steps[-1] and sample.guess is not None:
            found[step] = final
            continue
        values = np.array([_value_at(sample, sample.trials[row], step) for row in rows])
        known = np.isfinite(values)
        if known.sum() < max(10, 0.8 * len(rows)):
            continue
        kept = rows[known]
        early = replace(sample, positions=sample.positions[kept], values=values[known], searched=sample.searched[kept])
        found[step] = indices_of(early, *fit_surrogates(early), POINTS)
    return found if len(found) > 1 else {}
