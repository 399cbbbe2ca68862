"""Runs an update rule as a `torch.optim.Optimizer`."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from objectives.optimizers.pieces import Weights
from objectives.optimizers.rule import Closure, Minibatch, Move, State, Vector, pick, with_weight_decay
from objectives.optimizers.surroundings import Buffers, Surroundings, watching_for_accumulation
from objectives.randomness import rewinder

# Without its wrapper, which spends over a second importing the compiler.
_add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)


def require(name: str, value: float, holds: bool, wanted: str) -> None:
    if not (math.isfinite(value) and holds):
        raise ValueError(f"{name} must be {wanted}, not {value!r}")


class RuleOptimizer(torch.optim.Optimizer):
    """A rule moves all the weights together, so parameter groups may differ only in `weight_decay`.

    The whole state is plain numbers in `param_groups`, which is what `state_dict` saves.
    """

    events: State | None = None  # what happened in the last step
    _model: nn.Module | None = None
    _surroundings: Surroundings | None = None

    def __init__(self, params: ParamsT, defaults: dict[str, Any], model: nn.Module | None) -> None:
        super().__init__(params, defaults)
        self._model = model

    def _move(self, w: Tensor, batch: Minibatch, draws: Sequence[float] | None) -> Move:
        raise NotImplementedError

    def _store(self, **values: Any) -> None:
        for group in self.param_groups:
            group.update(values)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        shared = self.param_groups[0] if self.param_groups else self.defaults
        for key in self._shared_keys():
            if param_group.setdefault(key, shared[key]) != shared[key]:
                raise ValueError(f"{type(self).__name__} moves all weights together: groups cannot differ in {key!r}")
        decay = param_group.get("weight_decay", self.defaults["weight_decay"])
        require("weight_decay", decay, decay >= 0, "at least 0")
        _add_param_group(self, param_group)
        self._surroundings = None

    def _shared_keys(self) -> list[str]:
        return [key for key in self.defaults if key not in ("weight_decay", "differentiable")]

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for group in self.param_groups:  # without the inherited one's bookkeeping, which small models feel
            for p in group["params"]:
                p.grad = None

    def _look_around(self, parameters: list[Tensor]) -> Surroundings:
        surroundings = Surroundings(parameters, self._model)
        if "seed" in self.defaults:  # replicas must draw alike
            self._store(seed=surroundings.from_first_rank(self.param_groups[0]["seed"], parameters[0].device))
        return surroundings

    def step(
        self, closure: Closure | None = None, loss_fn: Closure | None = None, draws: Sequence[float] | None = None
    ) -> Any:
        """Take one step, and return the loss before it.

        `closure` clears the gradients, computes the minibatch's loss, calls `backward` and returns the loss.
        Only SGD-SA can use the others. `loss_fn` returns the same loss without calling `backward`, and `draws` are
        two uniform numbers to use in place of its own: one for the rate, and one for the acceptance.
        """
        if closure is None:
            raise ValueError(f"{type(self).__name__} evaluates each minibatch twice: call step(closure)")
        parameters = [p for group in self.param_groups for p in group["params"]]
        surroundings = self._surroundings = self._surroundings or self._look_around(parameters)
        rewind = rewinder(parameters[0].device)
        with torch.enable_grad(), surroundings.first_evaluation() as before:
            loss, accumulated = watching_for_accumulation(parameters, closure)
        if accumulated:
            raise ValueError(
                f"{type(self).__name__} evaluates each minibatch twice, so it cannot use gradients accumulated before "
                "step(closure). Use a larger batch, or clear and accumulate them within the closure."
            )
        moving = [(p, group["weight_decay"]) for group in self.param_groups for p in group["params"] if _moves(p)]
        if not moving:
            return loss
        if loss is None:
            raise ValueError("the closure must return the loss")

        def evaluate(function: Closure) -> Any:
            """At the point that the rule last descended to, which the parameters already hold."""
            if function is closure:  # the rule still needs the first gradient
                self.zero_grad()
            after = Buffers(surroundings.modules)
            before.restore()
            rewind()
            try:
                with torch.set_grad_enabled(function is closure):
                    return function()
            finally:
                after.restore()

        def change_at(_: Vector) -> Any:
            """Losses are counted from the first, so that one number is all that is read from the device."""
            return float(surroundings.mean_over_ranks(evaluate(loss_fn or closure) - loss))

        def gradient_at(_: Vector) -> Vector:
            evaluate(closure)
            return w.gradient()

        with torch.no_grad(), np.errstate(all="ignore"):
            w: Vector = Weights([p for p, _ in moving])
            decays = [decay for _, decay in moving]
            batch = Minibatch(w.new_tensor(0), w.gradient(), change_at, gradient_at, pick, np)
            reached: Vector = w
            try:
                move = self._move(w, with_weight_decay(batch, w, decays) if any(decays) else batch, draws)
                reached, self.events = move.weights, move.events
            finally:  # a closure that raises must not leave the weights at a trial point
                if reached is w:
                    w.restore()
        return loss


def drive(optimizer: Any, closure: Closure, loss_fn: Closure, draws: Sequence[float]) -> State:
    """`Rule.drive` for a `RuleOptimizer`."""
    optimizer.step(closure, loss_fn, draws)
    return optimizer.events or {}


def _moves(parameter: Tensor) -> bool:
    return parameter.requires_grad and parameter.grad is not None
