"""What an update rule is: pure functions of tensors, with all the weights in one flat vector."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any, NamedTuple

import torch
from torch import Tensor

State = dict[str, Tensor]
Closure = Callable[[], Any]
Vector = Any  # a flat tensor in a pack, and `Pieces` in a `torch.optim` class


class Minibatch(NamedTuple):
    """One minibatch's loss, as a function of the weights. Every evaluation sees the same random masks."""

    loss: Tensor
    gradient: Tensor
    loss_at: Callable[[Tensor], Tensor]
    gradient_at: Callable[[Tensor], Tensor]
    where: Callable[[Tensor, Tensor, Tensor], Tensor] = torch.where  # for choosing between whole weight vectors
    xp: Any = torch  # the library of the scalars; the `torch.optim` classes use NumPy, whose calls cost far less


class Move(NamedTuple):
    weights: Tensor
    changes: State  # the entries of the state that the step changed
    events: State  # what happened, for `Rule.tally`


def drive_torchs_own(optimizer: Any, closure: Closure, loss_fn: Closure, draws: Sequence[float]) -> State:
    optimizer.step(closure)
    return {}


@dataclass(frozen=True)
class Rule:
    """An optimizer for both trainers. `step` may not branch on a tensor's value: it is vmapped and compiled."""

    start: Callable[..., State]  # (weights, **hyperparameters)
    step: Callable[[Tensor, State, Minibatch, Tensor], Move]  # the last argument holds two uniform draws
    build: Callable[..., torch.optim.Optimizer]  # (model, **hyperparameters): the same rule, for the plain trainer
    # The entries of the state that change, and what that optimizer calls them:
    in_group: Mapping[str, str] = field(default_factory=dict)
    per_parameter: Mapping[str, str] = field(default_factory=dict)
    drive: Callable[[Any, Closure, Closure, Sequence[float]], State] = drive_torchs_own  # one step of it; gives events
    end_epoch: Callable[[State, Tensor, int], State] = lambda state, finished, epochs: {}
    tally: Callable[[State], State] = lambda events: events  # counts, summed over each epoch
    tallies: tuple[tuple[str, int], ...] = ()  # their names and lengths
    # (the state's scalars, the epoch's tallies) -> one point of each of the rule's own curves
    curves: Callable[[Mapping[str, float], Mapping[str, list[float]]], dict[str, float | None]] = lambda s, t: {}
    # (the trial's summed tallies, its hyperparameters) -> attributes of the trial
    summary: Callable[[Mapping[str, list[float]], Mapping[str, Any]], dict[str, Any]] = lambda tallies, given: {}
    decays_itself: bool = False  # `start` takes `weight_decay`, which is then no penalty in the loss
    is_outside: bool = False  # it has only `build` and `drive`


def scalars(like: Tensor, **values: float) -> State:
    return {name: like.new_tensor(value) for name, value in values.items()}


@singledispatch
def descend(w: Vector, rate: Any, g: Vector) -> Vector:
    """w − rate·g, in one pass over memory. The next call may overwrite the result."""
    return torch.addcmul(w, rate, g, value=-1)


@singledispatch
def dot(a: Vector, b: Vector) -> Any:
    return (a * b).sum()


@singledispatch
def norm(a: Vector) -> Any:
    return torch.linalg.vector_norm(a)


def pick(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`torch.where` without its pass over memory, for callers that may read the condition."""
    return chosen if condition else other


def with_weight_decay(batch: Minibatch, w: Vector, decay: Vector) -> Minibatch:
    """Add (decay/2)·‖w‖² to the loss itself, so that a rule's losses and gradients belong together."""

    def penalty(at: Tensor) -> Tensor:
        return 0.5 * dot(at * decay, at)

    return batch._replace(
        loss=batch.loss + penalty(w),
        gradient=batch.gradient + w * decay,
        loss_at=lambda at: batch.loss_at(at) + penalty(at),
        gradient_at=lambda at: batch.gradient_at(at) + at * decay,
    )
