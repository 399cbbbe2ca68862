"""The whole analysis of one study."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import optuna
from threadpoolctl import threadpool_limits

from study.analysis.effects import Curve, Map, average_curves, maps
from study.analysis.epochs import indices_by_epoch
from study.analysis.findings import write_findings
from study.analysis.indices import Sensitivity, fit_surrogates, indices_of
from study.analysis.optimum import Optimum, find_optimum
from study.analysis.sample import Sample, TooFewTrialsError, read_sample
from study.analysis.surrogate.process import Surrogate
from study.records.studies import read_record


@dataclass(frozen=True, eq=False)
class Details:
    sample: Sample
    surrogate: Surrogate
    sensitivity: Sensitivity
    optimum: Optimum
    curves: dict[str, Curve]
    maps: list[Map]

    @cached_property
    def by_epoch(self) -> dict[int, Sensitivity]:
        """Several more fits, so it waits until a figure asks."""
        with threadpool_limits(1):
            return indices_by_epoch(self.sample, self.surrogate, self.sensitivity)


@dataclass(frozen=True, eq=False)
class Analysis:
    findings: list[str]
    recommended: dict[str, Any] | None  # Optuna's parameter values; None, like the details, with too few trials
    details: Details | None


def analyse(study: optuna.Study) -> Analysis:
    """Findings, a recommended setting and the numbers behind the figures, for any single-objective study."""
    record = read_record(study.user_attrs)
    notes = [record.pruning.summary] if record and record.pruning else []
    try:
        sample = read_sample(study)
    except TooFewTrialsError as error:
        return Analysis([str(error), *notes], None, None)
    with threadpool_limits(1):
        plain, cliff = fit_surrogates(sample)
        indices = indices_of(sample, plain, cliff)
        optimum = find_optimum(sample, plain, cliff)
        details = Details(sample, plain, indices, optimum, average_curves(sample, plain), maps(sample, plain, indices))
    return Analysis([*write_findings(sample, indices, optimum), *notes], optimum.params, details)
