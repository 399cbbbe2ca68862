"""SGD-G2: Ayadi and Turinici, "Stochastic Runge-Kutta methods and adaptive SGD-G2 stochastic gradient descent", 2020.

One safeguard is ours. On a ReLU network, a probe that is too short measures units switching on and off, not curvature,
and h falls until it cannot move. So the probe goes at least `MIN_PROBE`·‖X‖. Any longer probe is the published one.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from objectives.optimizers.adapter import RuleOptimizer, drive, require
from objectives.optimizers.rule import Minibatch, Move, Rule, State, descend, dot, norm, scalars

MIN_PROBE = 1e-3


def start(x: Tensor, h0: float, beta: float, safeguard: bool = True) -> State:
    return scalars(x, h=h0, beta=beta, min_probe=MIN_PROBE if safeguard else 0.0)


def step(x: Tensor, state: State, batch: Minibatch, draws: Tensor | None = None) -> Move:
    g, h, beta, xp = batch.gradient, state["h"], state["beta"], batch.xp
    shortest = state["min_probe"] * norm(x) / norm(g)
    lengthened = (h < shortest) & (shortest < xp.inf)
    probe = xp.where(lengthened, shortest, h)

    change = g - batch.gradient_at(descend(x, probe, g))
    p = dot(change, g)
    h_opt = 1.5 * probe * p / norm(change) ** 2
    h_opt = xp.where((p > 0) & (h_opt < xp.inf), h_opt, h)
    h_new = xp.where(h_opt > h, beta * h + (1 - beta) * h_opt, h_opt)
    return Move(descend(x, h_new, g), {"h": h_new}, {"safeguard": lengthened, "steps": xp.ones_like(h)})


def curves(state: Mapping[str, float], tallies: Mapping[str, list[float]]) -> dict[str, float | None]:
    return {"h": state["h"], "safeguard": tallies["safeguard"][0] / max(tallies["steps"][0], 1)}


def summary(tallies: Mapping[str, list[float]], hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    return {"safeguard_share": round(tallies["safeguard"][0] / max(tallies["steps"][0], 1), 6)}


class SGDG2(RuleOptimizer):
    """Sets its own rate h from the gradients at X and at X − hg. The current h is `param_groups[0]["lr"]`.

    Args:
        h0: the first h.
        beta: β. When h could grow to h_opt, it becomes βh + (1 − β)·h_opt.
        safeguard: False gives the bare published rule.
        weight_decay: λ in a penalty of (λ/2)·‖X‖².
        model: whose buffers must advance once a step. By default it is found from the parameters.
    """

    def __init__(
        self,
        params: ParamsT,
        h0: float = 1e-6,
        beta: float = 0.9,
        safeguard: bool = True,
        weight_decay: float = 0.0,
        model: nn.Module | None = None,
    ) -> None:
        require("h0", h0, h0 > 0, "above 0")
        require("beta", beta, 0 <= beta < 1, "at least 0 and below 1")
        defaults = {"lr": float(h0), "beta": float(beta), "safeguard": safeguard, "weight_decay": weight_decay}
        super().__init__(params, defaults, model)

    def _move(self, w: Tensor, batch: Minibatch, draws: Sequence[float] | None) -> Move:
        group = self.param_groups[0]
        move = step(w, start(w, group["lr"], group["beta"], group["safeguard"]), batch)
        self._store(lr=move.changes["h"].item())
        return move


def build(model: nn.Module, **hyperparameters: Any) -> SGDG2:
    return SGDG2(model.parameters(), **hyperparameters, model=model)


TALLIES = (("safeguard", 1), ("steps", 1))
RULE = Rule(start, step, build, {"h": "lr"}, drive=drive, tallies=TALLIES, curves=curves, summary=summary)
