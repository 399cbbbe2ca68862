"""Functions whose Sobol indices are known, and studies of them."""

import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.distributions import CategoricalDistribution as Choice
from optuna.distributions import FloatDistribution as Float
from optuna.distributions import IntDistribution as Int
from optuna.trial import TrialState, create_trial
from scipy.stats import qmc, sobol_indices, uniform

EPOCHS = 5
IN_FLIGHT = 22


@dataclass(frozen=True, eq=False)
class Problem:
    function: Callable[..., Any]
    space: dict[str, BaseDistribution]
    noise: float = 0.0

    def settings(self, unit: np.ndarray) -> dict[str, Any]:
        """The parameters' values at points of the unit cube, given with one row for each parameter."""
        return {name: _quantile(kind, row) for (name, kind), row in zip(self.space.items(), unit, strict=True)}


def _quantile(kind: Any, unit: np.ndarray) -> np.ndarray:
    if isinstance(kind, Choice):
        return np.array(kind.choices)[(unit * len(kind.choices)).astype(int)]
    pad = 0.5 if isinstance(kind, Int) else 0.0
    low, high = kind.low - pad, kind.high + pad
    values = low * (high / low) ** unit if kind.log else low + (high - low) * unit
    return np.rint(values).astype(int) if pad else values


def _cube(n: int, low: float = 0.0, high: float = 1.0) -> dict[str, BaseDistribution]:
    return {f"x{i}": Float(low, high) for i in range(1, n + 1)}


def _ishigami(x1: Any, x2: Any, x3: Any, x4: Any) -> Any:
    return np.sin(x1) + 7 * np.sin(x2) ** 2 + 0.1 * x3**4 * np.sin(x1)


def _g(**x: Any) -> Any:
    weights = (0, 1, 4.5, 9, 99, 99)
    return np.prod([(abs(4 * x[f"x{i}"] - 2) + a) / (1 + a) for i, a in enumerate(weights, 1)], axis=0)


def _cliff(rate: Any, temperature: Any, alpha: Any, w: Any, inert: Any) -> Any:
    x, t = np.log10(rate), np.log10(temperature)
    bowl = 0.3 + 0.1 * (x + 1) ** 2 + 0.07 * (t + 1.5) ** 2 + 3 * (alpha - 0.85) ** 2 + 0.25 * w
    return np.where(x + 0.35 * (t + 1) > -0.7, 2.3, bowl)


def _friedman(x1: Any, x2: Any, x3: Any, x4: Any, x5: Any, x6: Any) -> Any:
    return 10 * np.sin(np.pi * x1 * x2) + 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5


def _branin(x1: Any, x2: Any, x3: Any) -> Any:
    a, b = 15 * x1 - 5, 15 * x2
    return (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def _network(rate: Any, layers: Any, width: Any, activation: Any, inert: Any) -> Any:
    best_rate = np.select([activation == "relu", activation == "tanh"], [-2.5, -1.5], -3.0)
    return 0.2 * (np.log10(rate) - best_rate) ** 2 + 0.08 * (layers - 3) ** 2 + 3 / np.sqrt(width)


def _switch(kind: Any, steps: Any, x1: Any, x2: Any) -> Any:
    return np.select([kind == "a", kind == "b", kind == "c"], [2 * x1, np.sin(6 * x2), 0.3 * steps], 1.0)


def _peak(x1: Any, x2: Any, x3: Any, x4: Any) -> Any:
    return -np.exp(-12 * (x1 - 0.3) ** 2 - 6 * (x2 - 0.6) ** 2 - 1.5 * (x3 - 0.8) ** 2)


def _valley(x1: Any, x2: Any, x3: Any, x4: Any, x5: Any) -> Any:
    return np.minimum(0.2 + 8 * (x1 + 0.6 * x2 - 0.7) ** 2 + 0.5 * x3 * x4, 1.5)


def _hartmann(**x: Any) -> Any:
    steepness = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    offsets = np.array([x[f"x{i}"] for i in range(1, 7)]).T[..., None, :] - 1e-4 * np.array(centres)
    return -np.exp(-(steepness * offsets**2).sum(axis=-1)) @ [1, 1.2, 3, 3.2]


_CLIFF_SPACE: dict[str, BaseDistribution] = {
    "rate": Float(1e-4, 1, log=True),
    "temperature": Float(1e-3, 10, log=True),
    "alpha": Float(0.5, 0.99),
    "w": Float(0, 1),
    "inert": Float(0, 1),
}
_NETWORK_SPACE: dict[str, BaseDistribution] = {
    "rate": Float(1e-4, 1, log=True),
    "layers": Int(1, 6),
    "width": Int(4, 256, log=True),
    "activation": Choice(["relu", "tanh", "gelu"]),
    "inert": Choice(["on", "off"]),
}

TUNED_ON = {
    "ishigami": Problem(_ishigami, _cube(4, -np.pi, np.pi)),
    "g-function": Problem(_g, _cube(6)),
    "cliff": Problem(_cliff, _CLIFF_SPACE, noise=0.15),
}
HELD_OUT = {
    "friedman": Problem(_friedman, _cube(6), noise=1.0),
    "branin": Problem(_branin, _cube(3)),
    "network": Problem(_network, _NETWORK_SPACE, noise=0.15),
    "switch": Problem(_switch, {"kind": Choice(list("abcd")), "steps": Int(0, 5), **_cube(2)}, noise=0.1),
    "peak": Problem(_peak, _cube(4), noise=0.03),
    "valley": Problem(_valley, _cube(5), noise=0.1),
}
# These show where 200 trials stop being enough.
HARD = {
    "hartmann": Problem(_hartmann, _cube(6)),
    "faint": Problem(lambda **x: x["x1"] + 0.6 * x["x2"], _cube(5), noise=0.4),
}
NOISE = Problem(lambda **x: 0 * x["x1"], _cube(5), noise=1.0)


@cache
def true_indices(problem: Problem) -> tuple[dict[str, float], dict[str, float]]:
    """First-order and total indices of the noise-free function, by SciPy's estimator."""
    found = sobol_indices(
        func=lambda unit: problem.function(**problem.settings(unit)),
        n=2**16,
        dists=[uniform()] * len(problem.space),
        rng=np.random.default_rng(0),
    )
    first, total = (
        dict(zip(problem.space, row.clip(0, 1).tolist(), strict=True)) for row in (found.first_order, found.total_order)
    )
    return first, total


def run_study(
    problem: Problem, seed: int, n_trials: int, survey: int, *, prune: bool = False, phases: bool = True
) -> optuna.Study:
    """`survey` scrambled Sobol trials, then TPE with several trials in flight, about half pruned if asked."""
    rng = np.random.default_rng(seed)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    with warnings.catch_warnings(action="ignore"):  # SciPy prefers a power of two
        unit = qmc.Sobol(len(problem.space), rng=rng).random(survey)

    def curve(params: dict[str, Any]) -> dict[int, float]:
        # The seed's luck shows from the first epoch, so pruning keeps the lucky, as it does in training.
        final = float(problem.function(**params)) + problem.noise * rng.normal()
        return {epoch: final + (EPOCHS - epoch) * 0.1 * rng.uniform(0.5, 1.5) for epoch in range(1, EPOCHS + 1)}

    for point in unit:
        params = {name: row.item() for name, row in problem.settings(point[:, None]).items()}
        values = curve(params)
        study.add_trial(
            create_trial(
                params=params,
                distributions=problem.space,
                value=values[EPOCHS],
                intermediate_values=values,
                user_attrs={"phase": "survey"} if phases else {},
            )
        )

    rivals: list[float] = []

    def finish(trial: optuna.Trial) -> None:
        if phases:
            trial.set_user_attr("phase", "search")
        for epoch, value in curve(trial.params).items():
            trial.report(value, epoch)
            # Against the search's own median, since the survey's is so easily beaten that almost nothing would go.
            if prune and epoch == 2:
                rivals.append(value)
                if value > np.median(rivals):
                    study.tell(trial, state=TrialState.PRUNED)
                    return
        study.tell(trial, value)

    flying: deque[optuna.Trial] = deque()
    for _ in range(n_trials - survey):
        flying.append(study.ask(problem.space))
        if len(flying) == IN_FLIGHT:
            finish(flying.popleft())
    for trial in flying:
        finish(trial)
    return study
