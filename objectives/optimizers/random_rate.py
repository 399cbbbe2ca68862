"""SGD-SA with every move accepted: what the random rate does without the annealing."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from objectives.optimizers.rule import Closure, Minibatch, Move, Rule, State, descend
from objectives.optimizers.sgd_sa import draw_rate, rate_set


def step(w: Tensor, state: State, batch: Minibatch, draws: Tensor) -> Move:
    _, eta = draw_rate(state, draws[0])
    return Move(descend(w, eta, batch.gradient), {}, {})


def build(model: nn.Module, learning_rates: Sequence[float], weight_decay: float = 0.0) -> torch.optim.SGD:
    group = {"params": model.parameters(), "learning_rates": list(learning_rates)}
    return torch.optim.SGD([group], weight_decay=weight_decay)


def drive(optimizer: torch.optim.SGD, closure: Closure, loss_fn: Closure, draws: Sequence[float]) -> State:
    (group,) = optimizer.param_groups
    group["lr"] = group["learning_rates"][int(draws[0] * len(group["learning_rates"]))]
    optimizer.step(closure)
    return {}


RULE = Rule(rate_set, step, build, drive=drive)
