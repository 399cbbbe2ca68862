"""SGD with heavy-ball momentum, as `torch.optim.SGD` has it."""

import torch
from torch import Tensor

from objectives.optimizers import sgd
from objectives.optimizers.rule import Minibatch, Move, Rule, State, descend, scalars


def start(w: Tensor, lr: float, momentum: float, decay: float = 1.0) -> State:
    return sgd.start(w, lr, decay) | scalars(w, momentum=momentum) | {"velocity": torch.zeros_like(w)}


def step(w: Tensor, state: State, batch: Minibatch, draws: Tensor) -> Move:
    velocity = torch.addcmul(batch.gradient, state["momentum"], state["velocity"])
    return Move(descend(w, state["lr"], velocity), {"velocity": velocity}, {})


RULE = Rule(start, step, sgd.step_decay)
