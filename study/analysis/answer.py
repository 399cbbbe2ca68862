"""The part of an analysis that is stored with a study, and shown first."""

from objectives.spaces import readable
from study.analysis.indices import Index
from study.analysis.summary import Analysis, Details
from study.records.studies import Parameter, Recommendation


def answer_of(analysis: Analysis, trials: int) -> Recommendation:
    """`trials` is how many had finished."""
    details = analysis.details
    if not (details and (advice := details.advice)):
        return Recommendation(trials=trials, notes=analysis.findings[:1], parameters=_parameters(details))
    params, record = advice.setting.params, details.sample.record
    return Recommendation(
        trials=trials,
        settings=readable(params),
        hyperparameters=record.optimizer.hyperparameters(record.space, params) if record and record.space else {},
        expected=advice.expected,
        notes=advice.warnings,
        parameters=_parameters(details),
        limit=advice.safety.limit,
    )


def _parameters(details: Details | None) -> list[Parameter]:
    if details is None:
        return []
    found, slices = details.sensitivity, details.advice.safety.slices if details.advice else {}
    axes = {axis.name: axis for axis in details.sample.axes}

    def known(index: Index) -> tuple[float, float, float] | None:
        return (index.value, index.low, index.high) if found.detected else None

    return [
        Parameter(
            name=name,
            label=axes[name].label,
            recommended=axes[name].text(slices[name].recommended) if name in slices else "not used",
            safe=slices[name].safe_text if name in slices else "",
            total=known(total),
            first=known(found.first[name]),
        )
        for name, total in found.total.items()
        if name in axes
    ]
