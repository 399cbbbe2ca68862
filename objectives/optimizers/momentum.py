"""SGD with heavy-ball momentum, as `torch.optim.SGD` has it."""

import torch
from torch import Tensor, nn

from objectives.optimizers import sgd
from objectives.optimizers.rule import Minibatch, Move, Rule, State, descend, scalars


def start(w: Tensor, lr: float, momentum: float, decay: float = 1.0) -> State:
    return sgd.start(w, lr, decay) | scalars(w, momentum=momentum) | {"velocity": torch.zeros_like(w)}


def step(w: Tensor, state: State, batch: Minibatch, draws: Tensor) -> Move:
    velocity = torch.addcmul(batch.gradient, state["momentum"], state["velocity"])
    return Move(descend(w, state["lr"], velocity), {"velocity": velocity}, {})


def build(
    model: nn.Module, lr: float, momentum: float, decay: float = 1.0, weight_decay: float = 0.0
) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), lr, momentum, weight_decay=weight_decay)


RULE = Rule(start, step, build, {"lr": "lr"}, {"velocity": "momentum_buffer"}, end_epoch=sgd.step_decay)
