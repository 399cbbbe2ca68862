"""Adam: Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015."""

import torch
from torch import Tensor, nn

from objectives.optimizers import sgd
from objectives.optimizers.rule import Minibatch, Move, Rule, State, descend, scalars

BETA2, EPSILON = 0.999, 1e-8


def start(w: Tensor, lr: float, beta1: float, decay: float = 1.0) -> State:
    moments = {"m": torch.zeros_like(w), "v": torch.zeros_like(w)}
    return sgd.start(w, lr, decay) | scalars(w, beta1=beta1, t=0) | moments


def step(w: Tensor, state: State, batch: Minibatch, draws: Tensor) -> Move:
    g, beta1, t = batch.gradient, state["beta1"], state["t"] + 1
    m = beta1 * state["m"] + (1 - beta1) * g
    v = BETA2 * state["v"] + (1 - BETA2) * g * g
    direction = m / ((v * (1 / (1 - BETA2**t))).sqrt() + EPSILON)
    return Move(descend(w, state["lr"] / (1 - beta1**t), direction), {"m": m, "v": v, "t": t}, {})


def build(model: nn.Module, lr: float, beta1: float, decay: float = 1.0, weight_decay: float = 0.0) -> torch.optim.Adam:
    return torch.optim.Adam(model.parameters(), lr, (float(beta1), BETA2), EPSILON, weight_decay)


RULE = Rule(
    start, step, build, {"lr": "lr"}, {"m": "exp_avg", "v": "exp_avg_sq", "t": "step"}, end_epoch=sgd.step_decay
)
