"""Plain SGD, and the step decay that all the baselines share."""

import torch
from torch import Tensor, nn

from objectives.optimizers.entry import milestones
from objectives.optimizers.rule import Minibatch, Move, Rule, State, descend, scalars


def start(w: Tensor, lr: float, decay: float = 1.0) -> State:
    return scalars(w, lr=lr, decay=decay)


def step(w: Tensor, state: State, batch: Minibatch, draws: Tensor) -> Move:
    return Move(descend(w, state["lr"], batch.gradient), {}, {})


def step_decay(state: State, finished: Tensor, epochs: int) -> State:
    first, second = milestones(epochs)
    return {"lr": torch.where((finished == first) | (finished == second), state["lr"] * state["decay"], state["lr"])}


def build(model: nn.Module, lr: float, decay: float = 1.0, weight_decay: float = 0.0) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), lr, weight_decay=weight_decay)


RULE = Rule(start, step, build, {"lr": "lr"}, end_epoch=step_decay)
