"""The last trials of a budget: the recommended setting on fresh seeds, and doubtful ends of its safe ranges."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from study.analysis.model import Model
from study.analysis.optimum import Setting
from study.analysis.safety import find_safe_ranges
from study.records.trials import CONFIRM, SEARCH, SURVEY, Trial

PRECISE = 0.06  # a standard error, as a share of the value: about ±11% at 90%
DOUBTFUL = 0.5  # of the way from the best value to the limit


@dataclass(frozen=True)
class Confirmation:
    params: dict[str, Any]
    ends: dict[str, dict[str, Any]]  # settings by label, the most doubtful first


def current_round(history: Sequence[Trial]) -> list[Trial]:
    """The confirming trials since the last that was chosen. A user's own trials among them do not end the round."""
    since = takewhile(lambda trial: trial.record.phase not in (SURVEY, SEARCH), reversed(history))
    return [trial for trial in since if trial.record.phase == CONFIRM][::-1]


def is_precise_enough(round_: Sequence[Trial], runs: int) -> bool:
    """Going by the runs so far, whether `runs` of them will measure the setting well enough to spare the rest."""
    values = [trial.value for trial in round_ if trial.value is not None and trial.record.tests is None]
    return len(values) < 2 or bool(np.std(values, ddof=1) / runs**0.5 <= PRECISE * abs(np.median(values)))


def plan_confirmation(model: Model, best: Setting) -> Confirmation:
    ends = []
    for name, one in find_safe_ranges(model, best, model.floor_noise).slices.items():
        if len(one.safe) and not one.curve.axis.choices:
            for side, position, doubt in zip(("low", "high"), one.safe[[0, -1]], one.doubts, strict=True):
                if doubt > DOUBTFUL and not np.isclose(position, one.recommended):
                    ends.append((doubt, f"{side} {name}", best.params | {name: one.curve.axis.value(float(position))}))
    ends.sort(key=lambda end: -end[0])
    return Confirmation(best.params, {label: params for _, label, params in ends})
