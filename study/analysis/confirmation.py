"""What the recommended setting gives on fresh seeds: measured by confirming trials, or else predicted."""

import numpy as np
from scipy.special import stdtrit

from study.analysis.indices import T90
from study.analysis.model import Model
from study.analysis.optimum import Setting
from study.analysis.sample import Sample
from study.records.studies import Expected
from study.records.trials import SEARCH, SURVEY

LEAST_RUNS = 2


def confirming_rows(sample: Sample) -> np.ndarray:
    """The runs of the recommended setting, unless a later survey or search has had a chance to change it."""
    chosen = (row for row, record in enumerate(sample.records) if record.phase in (SURVEY, SEARCH))
    trailing = range(max(chosen, default=-1) + 1, len(sample.trials))
    return np.array([row for row in trailing if sample.confirming[row] and not sample.records[row].tests], dtype=int)


def confirmed_setting(sample: Sample) -> Setting | None:
    rows = confirming_rows(sample)
    return Setting(dict(sample.trials[rows[-1]].params), sample.positions[rows[-1]]) if len(rows) else None


def expectation(model: Model, best: Setting) -> tuple[Expected, float]:
    """And the standard deviation between seeds, as a score."""
    sample = model.sample
    trials = [sample.trials[row] for row in confirming_rows(sample) if not sample.failed[row]]
    scores = sample.scale.score(np.array([trial.value for trial in trials if trial.params == best.params]))
    if (runs := len(scores)) >= LEAST_RUNS:
        mean, noise = scores.mean(), float(scores.std(ddof=1))
        band = mean + np.array([0, -1, 1]) * stdtrit(runs - 1, 0.95) * noise / runs**0.5
    else:
        runs, noise, band = 0, model.floor_noise, _predicted(model, best.point)
    value, *ends = sample.scale.value(band).tolist()
    if sample.record and sample.record.metric.is_share:
        value, *ends = np.clip([value, *ends], 0, 1).tolist()
    spread = abs(float(np.diff(sample.scale.value(band[0] + np.array([-noise, noise])))[0])) / 2
    return Expected(value, min(ends), max(ends), spread, runs), noise


def _predicted(model: Model, point: np.ndarray) -> np.ndarray:
    (mean,), (deviation,) = model.surrogate.process.predict(point[None])
    jackknife = np.mean([(half.process.predict(point[None])[0][0] - mean) ** 2 for half in model.halves])
    return model.surrogate.expected(mean + np.array([0, -1, 1]) * T90 * np.sqrt(deviation**2 + jackknife))
