"""The optimizers' inner workings, in the trials that show them best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from objectives.optimizers.entry import Chart, Series
from study.analysis.sample import Sample

SHOWN = 5


@dataclass(frozen=True)
class Trace:
    name: str
    x: Sequence[float]
    y: Sequence[float | None]


def traces_of(sample: Sample, chart: Chart, series: Series) -> list[Trace]:
    """From the best trials; or, if the curve starts at a tuned parameter, the best in each stretch of its range."""
    start = next((axis for axis in sample.axes if axis.name == chart.start), None)
    found: dict[int, Trace] = {}
    for row in np.argsort(sample.scores, kind="stable"):
        trial, record = sample.trials[row], sample.records[row]
        name = f"trial {trial.number}"
        if chart.against:
            pairs = zip(record.figure(chart.against.key) or [], record.figure(series.key) or [], strict=False)
            points = sorted(pairs, key=lambda pair: pair[0])
        else:
            points = list(enumerate(record.curves.get(series.key, []), 1))
        place = len(found)
        if points and start and (first := trial.params.get(start.name)):
            place = min(int(start.position(first) * SHOWN), SHOWN - 1)
            name, points = f"{start.label} = {first:.1e}", [(0, first), *points]
        if points:
            found.setdefault(place, Trace(name, [x for x, _ in points], [y for _, y in points]))
        if len(found) == SHOWN:
            break
    return [found[place] for place in sorted(found)]
