"""SGD-SA with every move accepted: what the random rate does without the annealing."""

from torch import Tensor

from objectives.optimizers.rule import Minibatch, Move, Rule, State, descend
from objectives.optimizers.sgd_sa import draw_rate, rate_set


def step(w: Tensor, state: State, batch: Minibatch, draws: Tensor) -> Move:
    _, eta = draw_rate(state, draws[0])
    return Move(descend(w, eta, batch.gradient), {}, {})


RULE = Rule(rate_set, step)
