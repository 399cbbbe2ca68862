"""The whole analysis of one study."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import optuna

from study.analysis.advice import Advice, advise
from study.analysis.effects import Curve, Map, average_curves, maps
from study.analysis.epochs import totals_by_epoch
from study.analysis.findings import write_findings
from study.analysis.indices import Sensitivity, indices_of
from study.analysis.model import Model, one_thread
from study.analysis.reading import read_sample
from study.analysis.sample import Sample, TooFewTrialsError
from study.records.studies import Expected


@dataclass(frozen=True, eq=False)
class Details:
    """The numbers behind the figures. Those that only a figure needs wait until it asks."""

    model: Model
    sensitivity: Sensitivity
    advice: Advice | None

    @property
    def sample(self) -> Sample:
        return self.model.sample

    @cached_property
    def curves(self) -> dict[str, Curve]:
        with one_thread():
            return average_curves(self.model)

    @cached_property
    def maps(self) -> list[Map]:
        with one_thread():
            return maps(self.model, self.sensitivity)

    @cached_property
    def by_epoch(self) -> dict[int, dict[str, float] | None]:
        with one_thread():
            return totals_by_epoch(self.sample, self.sensitivity)


@dataclass(frozen=True, eq=False)
class Analysis:
    """All but the findings are None where nothing can be said."""

    findings: list[str]
    recommended: dict[str, Any] | None = None  # Optuna's parameter values
    expected: Expected | None = None
    safe: dict[str, tuple[Any, Any] | list[Any] | None] = field(default_factory=dict)  # (low, high), or choices
    limit: float | None = None  # the worst value that counts as safe
    details: Details | None = None


def analyse(study: optuna.Study) -> Analysis:
    """Findings, a recommended setting and the numbers behind the figures, for any single-objective study."""
    unknown: dict[str, Any] = {name: None for trial in study.get_trials(deepcopy=False) for name in trial.params}
    try:
        sample = read_sample(study)
    except TooFewTrialsError as error:
        return Analysis([str(error)], safe=unknown)
    with one_thread():
        model = Model(sample)
        details = Details(model, indices_of(model), advise(model))
        findings = write_findings(model, details.sensitivity, details.advice)
    if (advice := details.advice) is None:
        return Analysis(findings, safe=unknown, details=details)
    safe = unknown | {name: one.safe_values for name, one in advice.safety.slices.items()}
    return Analysis(findings, advice.setting.params, advice.expected, safe, advice.safety.limit, details)
