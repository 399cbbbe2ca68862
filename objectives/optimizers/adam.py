"""Adam: Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015."""

from typing import Any

import torch
from torch import Tensor, nn

from objectives.optimizers import sgd
from objectives.optimizers.rule import Minibatch, Move, Rule, State, descend, scalars

BETA2, EPSILON = 0.999, 1e-8
MOMENTS = {"m": "exp_avg", "v": "exp_avg_sq", "t": "step"}


def start(w: Tensor, lr: float, beta1: float, decay: float = 1.0, beta2: float = BETA2, eps: float = EPSILON) -> State:
    moments = {"m": torch.zeros_like(w), "v": torch.zeros_like(w)}
    # Single precision holds 1 − β₂ far more closely than it does β₂.
    return sgd.start(w, lr, decay) | scalars(w, beta1=beta1, rate2=1 - beta2, eps=eps, t=0) | moments


def step(w: Tensor, state: State, batch: Minibatch, draws: Tensor) -> Move:
    g, beta1, rate2, t = batch.gradient, state["beta1"], state["rate2"], state["t"] + 1
    m = beta1 * state["m"] + (1 - beta1) * g
    v = (1 - rate2) * state["v"] + rate2 * g * g
    correction2 = -torch.expm1(t * torch.log1p(-rate2))  # 1 − β₂ᵗ
    direction = m / ((v * (1 / correction2)).sqrt() + state["eps"])
    return Move(descend(w, state["lr"] / (1 - beta1**t), direction), {"m": m, "v": v, "t": t}, {})


def build(
    model: nn.Module,
    lr: float,
    beta1: float,
    decay: float = 1.0,
    beta2: float = BETA2,
    eps: float = EPSILON,
    weight_decay: float = 0.0,
    kind: Any = torch.optim.Adam,
) -> torch.optim.Optimizer:
    return kind(model.parameters(), lr, (float(beta1), float(beta2)), eps, weight_decay)


RULE = Rule(start, step, build, {"lr": "lr"}, MOMENTS, end_epoch=sgd.step_decay)
