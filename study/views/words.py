"""Counts, settings and results in words, for the terminal and the report alike."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from objectives.metrics import ACCURACY, Metric
from storage.urls import masked
from study.records.progress import Best, Failure, Progress
from study.records.studies import Expected, LaunchedStudy, LaunchRecord, OurStudy, StudyRecord

_FAILURES = 5


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def without_paths(text: str) -> str:
    """For a file that is made to be shared: of each absolute path, only the last part stays."""
    return re.sub(r"""(?<![\w:/.<)\]])~?/(?:[^\s/"'](?:[^/"'\n]*[^\s/"'])?/)+""", "", masked(text))


def show_settings(settings: Mapping[str, Any]) -> str:
    def show(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(show, value))}]"
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{name}={show(value)}" for name, value in settings.items())


def show_best(metric: Metric, best: Best | None) -> str:
    if best is None:
        return "no result yet"
    if best.capped:
        return "no trial has beaten guessing"
    beside = "" if metric.is_share or best.val_accuracy is None else f" (accuracy {ACCURACY.show(best.val_accuracy)})"
    return f"best {metric.label} {metric.show(best.value)}{beside}"


def show_answer(study: LaunchedStudy, progress: Progress) -> list[str]:
    """The recommended setting with its value, and then the best single trial."""
    record, lines = study.record, []
    if (found := record.recommendation) and (expected := found.expected):
        age = "" if found.trials == progress.finished else f" (from the first {found.trials} trials)"
        lines.append(f"Recommended{age}: {_setting(study, found.settings, found.hyperparameters)}")
        averaged = ", with averaged weights" if isinstance(study, OurStudy) and study.definition.average else ""
        lines.append(f"  {show_expected(study.metric, expected)}{averaged}")
    if found and (found.expected or found.trials == progress.finished):
        lines += found.notes
    if study.is_search and (best := progress.best):
        lines.append(f"Best single trial, partly luck: {show_best(study.metric, best).removeprefix('best ')}")
        lines.append(f"  trial {best.number}: {_setting(study, best.settings, best.hyperparameters)}")
    return lines


def show_expected(metric: Metric, expected: Expected) -> str:
    value, low, high = map(metric.show, (expected.value, expected.low, expected.high))
    basis = f"measured on {expected.runs} fresh seeds" if expected.runs else "predicted, not measured"
    return f"{metric.label} {value} (90% interval {low} to {high}), {basis}"


def show_failures(failures: Sequence[Failure]) -> list[str]:
    """The latest few."""
    earlier = [f"{plural(len(failures) - _FAILURES, 'earlier trial')} failed too"] if len(failures) > _FAILURES else []
    return earlier + list(map(show_failure, failures[-_FAILURES:]))


def show_failure(failure: Failure) -> str:
    settings = f" ({show_settings(failure.settings)})" if failure.settings else ""
    return f"Trial {failure.number}{settings} failed: {failure.error}"


def derived_settings(
    record: LaunchRecord | None, settings: dict[str, Any], hyperparameters: dict[str, Any]
) -> dict[str, Any]:
    """What the paper names that follows from the tuned parameters, such as H."""
    if not isinstance(record, StudyRecord):
        return {}
    symbols, given = record.optimizer.symbols, settings.keys() | (record.space.fixed if record.space else {}).keys()
    return {symbols[name]: value for name, value in hyperparameters.items() if name in symbols.keys() - given}


def _setting(study: LaunchedStudy, settings: dict[str, Any], hyperparameters: dict[str, Any]) -> str:
    derived = derived_settings(study.record, settings, hyperparameters)
    return show_settings(settings | derived if settings else hyperparameters)
