"""SRK, the stochastic Runge-Kutta (Heun) scheme from Ayadi and Turinici's SGD-G2 paper."""

from torch import Tensor
from torch.optim.optimizer import ParamsT

from objectives.optimizers import sgd
from objectives.optimizers.adapter import RuleOptimizer, require
from objectives.optimizers.rule import Minibatch, Move, Rule, State, descend, scalars


def step(y: Tensor, state: State, batch: Minibatch, draws: Tensor | None = None) -> Move:
    g, h = batch.gradient, state["lr"]
    g_tilde = batch.gradient_at(descend(y, h, g))
    return Move(descend(y, h / 2, g + g_tilde), {}, {})


RULE = Rule(sgd.start, step, sgd.step_decay)


class SRK(RuleOptimizer):
    """Y becomes Y − (h/2)(g + g̃), where g̃ is the same minibatch's gradient at Y − hg.

    Args:
        lr: h. Learning-rate schedulers may change it.
        weight_decay: λ in a penalty of (λ/2)·‖Y‖².
    """

    def __init__(self, params: ParamsT, lr: float = 0.1, weight_decay: float = 0.0) -> None:
        require("lr", lr, lr > 0, "above 0")
        super().__init__(params, {"lr": float(lr), "weight_decay": weight_decay})

    def _move(self, w: Tensor, batch: Minibatch) -> Move:
        return step(w, scalars(w, lr=self.param_groups[0]["lr"]), batch)
