"""The analysis in plain sentences, the unwelcome ones included."""

from collections.abc import Iterable, Iterator

from study.analysis.axes import number
from study.analysis.indices import Index, Sensitivity
from study.analysis.optimum import Optimum
from study.analysis.sample import EVEN, Sample, unevenness

NEGLIGIBLE = 0.05
TRIALS_PER_PARAMETER = 10


def _share(index: Index) -> str:
    return f"{index.value:.0%} (90% interval {index.low:.0%} to {index.high:.0%})"


def _listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def _enough(sample: Sample) -> bool:
    return len(sample.values) >= TRIALS_PER_PARAMETER * len(sample.axes) + 10


def _best(sample: Sample, indices: Sensitivity, optimum: Optimum) -> Iterator[str]:
    metric = sample.scale.metric
    slices = [optimum.slices[name] for name in indices.total if name in optimum.slices]
    setting = ", ".join(f"{one.curve.axis.label} = {one.curve.axis.text(one.recommended)}" for one in slices)
    if not optimum.detected:
        yield f"No setting is known to beat another; {setting} is as good as any."
        return
    luckiest = sample.values[sample.scores.argmin()]
    yield (
        f"Recommended: {setting}. The surrogate expects {metric} {number(optimum.value)} there, give or take "
        f"{optimum.seed_deviation:.2g} from seed to seed; the best single trial reached {number(luckiest)}."
    )
    ranges = "; ".join(
        f"{one.curve.axis.label} {'anywhere in its range' if one.safe_everywhere else one.safe_text}" for one in slices
    )
    yield (
        f"Safe ranges, moving one parameter at a time, with the expected {metric} no worse than "
        f"{number(optimum.limit)}: {ranges}."
    )


def _edges(sample: Sample, optimum: Optimum) -> Iterator[str]:
    widen = (
        "Widen the range in the configuration's [space] table, and launch again with a larger --n-trials and --survey."
        if sample.guess is not None
        else "Widen the range if it can be widened, and run more trials."
    )
    for one in optimum.slices.values():
        if one.edge:
            axis, high = one.curve.axis, one.edge == "high"
            side = "upper" if high != axis.complement else "lower"
            at_zero = axis.complement and high and axis.value(1.0) >= 1
            yield (
                f"The best {axis.label} is at the {side} edge of its range ({axis.text(float(high))})"
                + (", which is as low as it goes." if at_zero else f", so better values may lie beyond it. {widen}")
            )
    level = [
        one.curve.axis.label
        for one in optimum.slices.values()
        if optimum.detected
        and not (one.edge or one.curve.axis.choices)
        and one.recommended in one.curve.positions[[0, -1]]
    ]
    if level:
        yield f"The recommendation is at the edge of the range of {_listed(level)}, with no clear gain beyond it."


def _importance(sample: Sample, indices: Sensitivity, optimum: Optimum) -> Iterator[str]:
    labels = {axis.name: axis.label for axis in sample.axes}
    if sample.values.min() == sample.values.max():
        yield f"Every trial gave the same {sample.scale.metric}, {number(sample.values[0])}: nothing matters here."
        return
    if optimum.detected and not indices.detected:
        yield "Over the whole ranges no effect stands out: a few extreme trials hide what the good ones show."
        return
    if not indices.detected:
        yield (
            "Nothing matters beyond seed noise: no parameter's effect stands out from the scatter between trials."
            if _enough(sample)
            else "No parameter's effect stands out from seed noise, but there are too few trials to tell."
        )
        return
    totals = {name: index for name, index in indices.total.items() if name in labels}
    large = [name for name, index in totals.items() if index.low > 0.01 and index.high > NEGLIGIBLE]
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
    local = [name for name in small + unsure if name in optimum.slices and not optimum.slices[name].safe_everywhere]
    if local:
        yield f"Near the best settings there is still an effect of {_listed(labels[name] for name in local)}."
    for (a, b), index in list(indices.pairs.items())[:3]:
        if index.low > 0.01 and index.value > NEGLIGIBLE:
            yield f"{labels[a]} and {labels[b]} interact, for {_share(index)} of the variance: tune them together."
    yield (
        f"Seed noise, with any detail too fine for the surrogate, is {_share(indices.noise)} of the variance between "
        "trials; the indices are shares of the rest."
    )


def _doubts(sample: Sample, indices: Sensitivity) -> Iterator[str]:
    n, survey = len(sample.values), ~sample.searched
    more = "Launch again with a larger --n-trials and --survey." if sample.guess is not None else "Add random trials."
    thin = survey.sum() < min(n, TRIALS_PER_PARAMETER * len(sample.axes) + 10)
    if thin or (survey.any() and unevenness(sample.axes, sample.positions[survey]) > EVEN):
        cause = f"only {survey.sum()} of {n} are spread evenly" if thin else "they leave part of a range nearly empty"
        yield f"The trials are too clustered to be sure of the indices: {cause}. {more}"
    elif indices.detected and (not _enough(sample) or max(i.high - i.low for i in indices.total.values()) > 0.4):
        yield f"There are too few trials ({n}) to rank the parameters with confidence. {more}"
    if indices.detected and indices.explained < 0.5:
        yield f"The surrogate is rough: it predicts {indices.explained:.0%} of the variance of left-out trials."


def _basis(sample: Sample) -> Iterator[str]:
    n, diverged = len(sample.values), sample.diverged.sum()
    pruned = f"; {sample.pruned} pruned trials have no final value and are left out" if sample.pruned else ""
    yield f"The analysis is of {sample.scale.name}, from {n} trials that ran to the end{pruned}."
    if sample.guess is not None:
        yield (
            f"{diverged or 'None'} of them diverged. A diverged trial is kept, with its best finite epoch or "
            f"the value of guessing ({number(sample.guess)}), whichever is better."
        )
    elif diverged:
        worst = number(sample.values[sample.scores.argmax()])
        yield f"{diverged} of them diverged and are kept; an infinite value counts as the worst finite one, {worst}."
    if conditional := [axis.label for axis, drawn in zip(sample.axes, sample.active.T, strict=True) if not drawn.all()]:
        yield f"Only some trials have {_listed(conditional)}; the indices count the rest as unaffected."
    if sample.constant:
        yield f"With only one value tried, nothing can be said of {_listed(sample.constant)}."


def write_findings(sample: Sample, indices: Sensitivity, optimum: Optimum) -> list[str]:
    return [
        *_best(sample, indices, optimum),
        *_edges(sample, optimum),
        *_importance(sample, indices, optimum),
        *_doubts(sample, indices),
        *_basis(sample),
    ]
