"""The analysis in plain sentences, the unwelcome ones included."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from objectives.spaces import is_of_the_task
from study.analysis.advice import Advice
from study.analysis.axes import number
from study.analysis.indices import Index, Sensitivity
from study.analysis.model import Model
from study.analysis.reading import EVEN, unevenness
from study.analysis.sample import Sample

AVERAGED = "Every figure is of a running average of the weights, which is no part of the published rules."
NEGLIGIBLE = 0.05  # a share of the variance
SOME = 0.01  # an interval that starts above this share shows an effect
VAGUE = 0.4  # the width of an interval that cannot rank a parameter
ROUGH = 0.5  # an R²


def _share(index: Index) -> str:
    return f"{index.value:.0%} (90% interval {index.low:.0%} to {index.high:.0%})"


def _listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def _best(model: Model, indices: Sensitivity, advice: Advice | None) -> Iterator[str]:
    sample = model.sample
    if advice is None:
        yield "No trial both ran soundly and kept to the constraints, so nothing can be recommended."
        return
    expected, safety = advice.expected, advice.safety
    slices = [safety.slices[name] for name in indices.total if name in safety.slices]
    setting = ", ".join(f"{one.curve.axis.label} = {one.curve.axis.text(one.recommended)}" for one in slices)
    show = partial(number, resolution=(expected.high - expected.low) / 2)
    opening = (
        f"Recommended: {setting}." if indices.detected else f"No setting is known to beat another; take {setting}."
    )
    basis = (
        f"Measured on {expected.runs} fresh seeds" if expected.runs else "As a prediction, which no run has confirmed"
    )
    yield (
        f"{opening} {basis}, its {sample.scale.metric} is {show(expected.value)} (90% interval {show(expected.low)} to "
        f"{show(expected.high)}); one seed differs from that by about {expected.seed_deviation:.2g}."
    )
    yield from advice.warnings
    if any(len(one.safe) for one in slices):
        ranges = (
            f"{s.curve.axis.label} {'anywhere in its range' if s.safe_everywhere else s.safe_text}" for s in slices
        )
        yield (
            f"Safe ranges, moving one parameter at a time, with the expected {sample.scale.metric} no worse than "
            f"{show(safety.limit)}: {'; '.join(ranges)}."
        )
    else:
        yield "The safe ranges are unknown: the trials are too few or too noisy."
    if sample.census.best is not None:
        yield f"The best single trial reached {show(sample.census.best)}, which is partly the luck of its seed."


def _edges(sample: Sample, advice: Advice | None) -> Iterator[str]:
    for one in advice.safety.slices.values() if advice else ():
        if one.edge:
            axis, high = one.curve.axis, one.edge == "high"
            side = "upper" if high != axis.complement else "lower"
            at_zero = axis.complement and high and axis.value(1.0) >= 1
            widen = _how_to_widen(sample, axis.name)
            yield (
                f"The best {axis.label} is at the {side} edge of its range ({axis.text(float(high))})"
                + (", which is as low as it goes." if at_zero else f", so better values may lie beyond it. {widen}")
            )


def _how_to_widen(sample: Sample, name: str) -> str:
    if not sample.record:
        return "Widen the range if it can be widened, and run more trials."
    if is_of_the_task(name):  # a study's definition holds the task at the middle of these ranges
        return "Widen the range in the configuration, and launch under another --name."
    return (
        "Widen the range in the configuration's [space] table, and launch again with --widen and a larger --n-trials."
    )


def _importance(model: Model, indices: Sensitivity) -> Iterator[str]:
    sample = model.sample
    labels = {axis.name: axis.label for axis in sample.axes}
    if not model.surrogate.process.spread:
        same = number(np.nanmax(sample.values))
        yield f"Every trial gave the same {sample.scale.metric}, {same}: nothing matters here."
        return
    if not indices.detected:
        yield (
            "Nothing matters beyond seed noise: no parameter's effect stands out from the scatter between trials."
            if sample.is_ample
            else "No parameter's effect stands out from seed noise, but there are too few trials to tell."
        )
        return
    totals = {name: index for name, index in indices.total.items() if name in labels}
    shown = model.detection.names | {name for name, index in totals.items() if index.low > SOME}
    large = [name for name, index in totals.items() if name in shown and index.high > NEGLIGIBLE]
    small = [name for name, index in totals.items() if index.high <= NEGLIGIBLE]
    unsure = [name for name in totals if name not in large + small]
    if large:
        first, *rest = large
        others = f" Then: {_listed(f'{labels[name]} {_share(totals[name])}' for name in rest)}." if rest else ""
        yield (
            f"{labels[first]} has the largest effect: alone or with others, it accounts for {_share(totals[first])} "
            f"of the variance of {indices.scale} over the ranges.{others}"
        )
    if small:
        yield f"Little effect over the ranges (under {NEGLIGIBLE:.0%}): {_listed(labels[name] for name in small)}."
    if unsure:
        bounds = _listed(f"{labels[name]} (at most {totals[name].high:.0%})" for name in unsure)
        yield f"The trials cannot tell whether these matter over the whole ranges: {bounds}."
    for (a, b), index in list(indices.pairs.items())[:3]:
        if index.low > SOME and index.value > NEGLIGIBLE:
            yield f"{labels[a]} and {labels[b]} interact, for {_share(index)} of the variance: tune them together."
    yield (f"Seed noise is {_share(indices.noise)} of the variance between trials; the indices are shares of the rest.")


def _doubts(sample: Sample, indices: Sensitivity) -> Iterator[str]:
    n, survey = int((~sample.confirming).sum()), ~sample.searched
    more = "Launch again with a larger --n-trials and --survey." if sample.record else "Add random trials."
    thin = survey.sum() < min(n / 2, sample.ample)
    if thin or (survey.any() and unevenness(sample.axes, sample.positions[survey]) > EVEN):
        cause = f"only {survey.sum()} of {n} are spread evenly" if thin else "they leave part of a range nearly empty"
        yield f"The trials are too clustered to be sure of the indices: {cause}. {more}"
    elif indices.detected and (not sample.is_ample or max(i.high - i.low for i in indices.total.values()) > VAGUE):
        yield f"There are too few trials ({n}) to rank the parameters with confidence. {more}"
    if indices.detected and indices.explained < ROUGH:
        yield f"The surrogate is rough: it predicts {indices.explained:.0%} of the variance of left-out trials."


def _basis(model: Model) -> Iterator[str]:
    sample, census = model.sample, model.sample.census
    stopped = f", and {census.stopped} that were stopped early, whose ends are inferred from their curves"
    yield (
        f"The analysis is of {sample.scale.name}, from {census.complete} trials that ran to the end"
        f"{stopped if census.stopped else ''}."
    )
    if sample.record and sample.record.definition.average:
        yield AVERAGED
    if len(sample.trials) < census.total - census.strays - census.failed:
        yield f"The surrogate is fitted to {len(sample.trials)} of them."
    if sample.cap < math.inf:
        guess = number(sample.scale.value(sample.cap))
        yield f"{census.diverged or 'None'} of them diverged. The surrogate caps each value at guessing ({guess})."
    elif sample.exploded:
        worst = number(sample.scale.value(np.nanmax(sample.scores)))
        yield f"{sample.exploded} values are infinite or exploded, and count as no worse than {worst}."
    if census.failed:
        yield f"{census.failed} trials failed or gave NaN. " + (
            "That depends on the settings, so they count as the worst, and the advice keeps away from them."
            if model.failures_count
            else "No setting is known to cause that, so they do not enter the indices."
        )
    if census.infeasible:
        yield f"{census.infeasible} trials broke a constraint, and the advice keeps away from them."
    if census.strays:
        yield f"{census.strays} trials lie outside the ranges of the rest, and do not enter the surrogate."
    drawn = sample.active[~sample.failed].all(axis=0)
    if conditional := [axis.label for axis, always in zip(sample.axes, drawn, strict=True) if not always]:
        yield f"Only some trials have {_listed(conditional)}; the indices count the rest as unaffected."
    if sample.dependent:
        yield "Some ranges depend on other parameters; the indices treat them as independent, over their whole extent."
    if sample.constant:
        yield f"With only one value tried, nothing can be said of {_listed(sample.constant)}."


def write_findings(model: Model, indices: Sensitivity, advice: Advice | None) -> list[str]:
    return [
        *_best(model, indices, advice),
        *_edges(model.sample, advice),
        *_importance(model, indices),
        *_doubts(model.sample, indices),
        *_basis(model),
    ]
