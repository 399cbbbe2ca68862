"""The setting to recommend, and those that might yet beat it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from study.analysis.axes import even_points, line_through
from study.analysis.model import Model

CAUTION = 1.0  # standard deviations charged to a setting, so that a guess far from any trial does not win
GOOD_SHARE = 0.15  # of the trials: those that say where to look
SWEEPS = 3  # of coordinate descent
CENTRING = 0.02  # of the way to a typical trial: it sends a parameter with no effect to where the good trials are
CANDIDATES = 1024
NUDGE = 0.1  # of a range: how far a candidate lies from a good trial


@dataclass(frozen=True, eq=False)
class Setting:
    params: dict[str, Any]  # as Optuna would hold them
    point: np.ndarray


def good_rows(model: Model) -> np.ndarray:
    """Of the sample, the best first. They are rated by the surrogate, since their own values would pick the lucky."""
    sample = model.sample
    rows = model.rows[~(sample.failed | sample.diverged | sample.infeasible)[model.rows]]
    allowed = rows[model.hazards.allow(sample.positions[rows])]
    rows = allowed if len(allowed) else rows
    if not len(rows):
        return rows
    rating = model.of_the_good.band(sample.positions[rows], CAUTION)[2]
    return rows[np.argsort(rating, kind="stable")[: max(sample.least // 2, int(GOOD_SHARE * len(rows)))]]


def recommend(model: Model) -> Setting | None:
    sample, good = model.sample, good_rows(model)
    if not len(good):
        return None
    point, params = sample.positions[good[0]].copy(), dict(sample.trials[good[0]].params)
    # In a conditional or dependent space, only a combination that was drawn is known to exist.
    if not sample.active[~sample.failed].all() or sample.dependent or not model.surrogate.process.spread:
        return Setting(params, point)
    usual = np.median(sample.positions[good], axis=0)
    for _ in range(SWEEPS):
        for j, axis in enumerate(sample.axes):
            options = np.r_[point[j], axis.grid(48)]
            line = line_through(point, j, options)
            costs = model.of_the_good.band(line, CAUTION)[2] / model.surrogate.warp.unit
            costs += 0 if axis.choices else CENTRING * (options - usual[j]) ** 2
            costs[1:][~model.hazards.allow(line[1:])] = np.inf
            point[j] = axis.position(axis.value(options[costs.argmin()]))
    return Setting({name: params[name] for name in sample.constant if name in params} | sample.params_at(point), point)


def contenders(model: Model, best: Setting, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """The best point of each of the surrogate's draws (Thompson, 1933), and how far they beat `best` on average."""
    sample, good = model.sample, good_rows(model)
    near = sample.positions[rng.choice(good, CANDIDATES)] + NUDGE * rng.standard_normal((CANDIDATES, len(sample.axes)))
    candidates = np.vstack([near.clip(0, 1), even_points(sample.axes, CANDIDATES, rng)])
    for j, axis in enumerate(sample.axes):
        candidates[:, j] = axis.snapped(candidates[:, j])
    candidates = np.vstack([best.point, candidates[model.hazards.allow(candidates)]])
    draws = model.of_the_good.draws(candidates)
    return candidates[draws.argmin(axis=0)], float(np.mean(draws[0] - draws.min(axis=0)))
