"""Counts, settings and results in words, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

from objectives.metrics import ACCURACY, Metric
from study.records.progress import Best, Progress
from study.records.studies import OurStudy


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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


def show_answer(study: OurStudy, progress: Progress) -> list[str]:
    """The recommended setting with its value, and then the best single trial."""
    record, lines = study.record, []
    if (found := record.recommendation) and (expected := found.expected):
        value, low, high = map(record.metric.show, (expected.value, expected.low, expected.high))
        basis = f"measured on {expected.runs} fresh seeds" if expected.runs else "predicted, not measured"
        basis += ", with averaged weights" if record.definition.average else ""
        age = "" if found.trials == progress.finished else f" (from the first {found.trials} trials)"
        lines.append(f"Recommended{age}: {_setting(study, found.settings, found.hyperparameters)}")
        lines.append(f"  {record.metric.label} {value} (90% interval {low} to {high}), {basis}")
    if found and (found.expected or found.trials == progress.finished):
        lines += found.notes
    if best := progress.best:
        lines.append(f"Best single trial, partly luck: {show_best(record.metric, best).removeprefix('best ')}")
        lines.append(f"  trial {best.number}: {_setting(study, best.settings, best.hyperparameters)}")
    return lines


def _setting(study: OurStudy, settings: dict[str, Any], hyperparameters: dict[str, Any]) -> str:
    """The tuned parameters, and whatever the paper names that follows from them."""
    symbols, given = study.record.optimizer.symbols, settings.keys() | study.space.fixed.keys()
    derived = {symbols[name]: value for name, value in hyperparameters.items() if name in symbols.keys() - given}
    return show_settings(settings | derived if settings else hyperparameters)
