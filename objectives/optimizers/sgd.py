"""Plain SGD, and the step decay that all the baselines share."""

import torch
from torch import Tensor

from objectives.optimizers.entry import milestones
from objectives.optimizers.rule import Minibatch, Move, Rule, State, descend, scalars


def start(w: Tensor, lr: float, decay: float = 1.0) -> State:
    return scalars(w, lr=lr, decay=decay)


def step(w: Tensor, state: State, batch: Minibatch, draws: Tensor) -> Move:
    return Move(descend(w, state["lr"], batch.gradient), {}, {})


def step_decay(state: State, finished: Tensor, epochs: int) -> State:
    first, second = milestones(epochs)
    return {"lr": torch.where((finished == first) | (finished == second), state["lr"] * state["decay"], state["lr"])}


RULE = Rule(start, step, step_decay)
