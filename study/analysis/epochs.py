"""The total indices that the study would have given, had its trials been shorter."""

from dataclasses import replace

import numpy as np

from study.analysis.indices import Sensitivity, Shares
from study.analysis.model import Model
from study.analysis.sample import Sample

STOPS = 4
MOST_TRIALS = 128
POINTS, DRAWS = 512, 8


def totals_by_epoch(sample: Sample, final: Sensitivity) -> dict[int, dict[str, float] | None]:
    """At a few steps, spaced geometrically. None where no effect stands out from the noise."""
    steps = sorted({step for curve in sample.curves for step in curve})
    if len(steps) < 2:
        return {}
    found: dict[int, dict[str, float] | None] = {}
    for step in sorted({steps[round(place) - 1] for place in np.geomspace(1, len(steps), STOPS)}):
        # Our trials' values are their curves' best, so the last epoch is the study's own result.
        if step == steps[-1] and sample.record:
            found[step] = {name: index.value for name, index in final.total.items()} if final.detected else None
        elif early := _cut_short(sample, step):
            model = Model(early)
            totals = Shares(model.surrogate, DRAWS, POINTS).total.mean(axis=1).clip(0, 1).tolist()
            names = (axis.name for axis in sample.axes)
            found[step] = dict(zip(names, totals, strict=True)) if model.detection.anything else None
    return found if len(found) > 1 else {}


def _cut_short(sample: Sample, step: int) -> Sample | None:
    curves = [{at: score for at, score in curve.items() if at <= step} for curve in sample.curves]
    stopped = sample.stopped & [max(curve, default=step) < step for curve in sample.curves]
    if sample.record:
        scores = np.array([min(curve.values(), default=sample.cap) for curve in curves])
    else:
        scores = np.array([curve.get(step, np.nan) for curve in curves])
    scores[stopped | sample.failed] = np.nan
    usable = (np.isfinite(scores) | (stopped & [bool(curve) for curve in curves])) & ~sample.confirming
    rows = np.flatnonzero(usable)[:MOST_TRIALS]
    if np.isfinite(scores[rows]).sum() < sample.least:
        return None
    return replace(sample, scores=scores, curves=tuple(curves), stopped=stopped).only(rows)
