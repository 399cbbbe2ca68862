"""The recommended setting, what it gives, and how far it may be changed."""

from dataclasses import dataclass

import numpy as np

from study.analysis.confirmation import confirmed_setting, confirming_rows, expectation
from study.analysis.model import Model
from study.analysis.optimum import Setting, good_rows, recommend
from study.analysis.safety import Safety, find_safe_ranges
from study.records.studies import Expected

MOST = 0.5


@dataclass(frozen=True, eq=False)
class Advice:
    setting: Setting
    expected: Expected
    safety: Safety
    warnings: list[str]  # that belong wherever the setting is shown


def advise(model: Model) -> Advice | None:
    """Once a setting has been confirmed it stands, whatever trials that were still running have added."""
    if (setting := confirmed_setting(model.sample) or recommend(model)) is None:
        return None
    expected, noise = expectation(model, setting)
    stated = float(model.sample.scale.score(expected.value))
    return Advice(setting, expected, find_safe_ranges(model, setting, noise, stated), _warnings(model))


def _warnings(model: Model) -> list[str]:
    sample, warnings = model.sample, []
    confirming = confirming_rows(sample)
    if lost := (sample.diverged | sample.failed)[confirming].sum():
        warnings.append(f"{lost} of the recommended setting's {len(confirming)} confirming runs diverged or failed.")
    if len(confirming) > 1 and not sample.record and len({sample.trials[row].value for row in confirming}) == 1:
        warnings.append(
            "Every confirming run gave the same value. If the objective fixes its seed, that is one seed's."
        )
    if sample.record and (departure := sample.record.optimizer.departure):
        rows, whose = (confirming, "recommended setting's") if len(confirming) else (good_rows(model), "best trials'")
        shares = [sample.records[row].figure(departure.attribute) for row in rows]
        known = [share for share in shares if isinstance(share, float)]
        if known and (share := np.median(known)) > MOST:
            warnings.append(f"{departure.cause} set {share:.0%} of the {whose} steps: this is not the published rule.")
    return warnings
