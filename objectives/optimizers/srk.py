"""SRK, the stochastic Runge-Kutta (Heun) scheme from Ayadi and Turinici's SGD-G2 paper."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from objectives.optimizers import sgd
from objectives.optimizers.adapter import RuleOptimizer, require
from objectives.optimizers.rule import Minibatch, Move, Rule, State, descend, scalars


def step(y: Tensor, state: State, batch: Minibatch, draws: Tensor | None = None) -> Move:
    g, h = batch.gradient, state["lr"]
    g_tilde = batch.gradient_at(descend(y, h, g))
    return Move(descend(y, h / 2, g + g_tilde), {}, {})


class SRK(RuleOptimizer):
    """Y becomes Y − (h/2)(g + g̃), where g̃ is the same minibatch's gradient at Y − hg.

    Args:
        lr: h. Learning-rate schedulers may change it.
        weight_decay: λ in a penalty of (λ/2)·‖Y‖².
        model: whose buffers must advance once a step. By default it is found from the parameters.
    """

    def __init__(
        self, params: ParamsT, lr: float = 0.1, weight_decay: float = 0.0, model: nn.Module | None = None
    ) -> None:
        require("lr", lr, lr > 0, "above 0")
        super().__init__(params, {"lr": float(lr), "weight_decay": weight_decay}, model)

    def _move(self, w: Tensor, batch: Minibatch, draws: Sequence[float] | None) -> Move:
        return step(w, scalars(w, lr=self.param_groups[0]["lr"]), batch)


def build(model: nn.Module, lr: float, decay: float = 1.0, weight_decay: float = 0.0) -> SRK:
    return SRK(model.parameters(), lr, weight_decay, model)


RULE = Rule(sgd.start, step, build, {"lr": "lr"}, end_epoch=sgd.step_decay)
