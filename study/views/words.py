"""Counts, settings and results in words, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

from objectives.metrics import ACCURACY, Metric
from study.records.progress import Best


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
