"""AdamW: Loshchilov and Hutter, "Decoupled Weight Decay Regularization", 2019, as `torch.optim.AdamW` has it."""

from functools import partial

import torch
from torch import Tensor

from objectives.optimizers import adam, sgd
from objectives.optimizers.rule import Minibatch, Move, Rule, State, scalars


def start(w: Tensor, weight_decay: float = 0.0, **others: float) -> State:
    return adam.start(w, **others) | scalars(w, shrinkage=weight_decay)


def step(w: Tensor, state: State, batch: Minibatch, draws: Tensor) -> Move:
    return adam.step(w * (1 - state["lr"] * state["shrinkage"]), state, batch, draws)


build = partial(adam.build, kind=torch.optim.AdamW)
RULE = Rule(start, step, build, {"lr": "lr"}, adam.MOMENTS, end_epoch=sgd.step_decay, decays_itself=True)
