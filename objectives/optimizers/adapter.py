"""Runs an update rule as a `torch.optim.Optimizer`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.module import register_module_forward_pre_hook

from objectives.optimizers.pieces import Weights
from objectives.optimizers.rule import Minibatch, Move, Vector, pick, with_weight_decay

Closure = Callable[[], Any]


def require(name: str, value: float, holds: bool, wanted: str) -> None:
    if not (math.isfinite(value) and holds):
        raise ValueError(f"{name} must be {wanted}, not {value!r}")


class RuleOptimizer(torch.optim.Optimizer):
    """A rule moves all the weights together, so parameter groups may differ only in `weight_decay`.

    The whole state is plain numbers in `param_groups`, which is what `state_dict` saves.
    """

    def _move(self, w: Tensor, batch: Minibatch) -> Move:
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
        super().add_param_group(param_group)

    def _shared_keys(self) -> list[str]:
        return [key for key in self.defaults if key not in ("weight_decay", "differentiable")]

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for group in self.param_groups:  # without the inherited one's bookkeeping, which small models feel
            for p in group["params"]:
                p.grad = None

    def step(self, closure: Closure | None = None, loss_fn: Closure | None = None) -> Any:
        """Take one step, and return the loss before it.

        `closure` clears the gradients, computes the minibatch's loss, calls `backward` and returns the loss.
        `loss_fn`, which only SGD-SA can use, returns the same loss without calling `backward`.
        """
        if closure is None:
            raise ValueError(f"{type(self).__name__} evaluates each minibatch twice: call step(closure)")
        rewind = _random_state(self.param_groups[0]["params"][0].device)
        with torch.enable_grad():
            loss = closure()
        moving = [(p, group["weight_decay"]) for group in self.param_groups for p in group["params"] if _moves(p)]
        if not moving:
            return loss
        if loss is None:
            raise ValueError("the closure must return the loss")

        def evaluate(function: Closure) -> Any:
            """At the point that the rule last descended to, which the parameters already hold."""
            if function is closure:  # the rule still needs the first gradient
                self.zero_grad()
            rewind()
            with _running_statistics_kept(), torch.set_grad_enabled(function is closure):
                return function()

        def change_at(_: Vector) -> Any:
            """Losses are counted from the first, so that one number is all that is read from the device."""
            return float(evaluate(loss_fn or closure) - loss)

        def gradient_at(_: Vector) -> Vector:
            evaluate(closure)
            return w.gradient()

        with torch.no_grad(), np.errstate(all="ignore"):
            w: Vector = Weights([p for p, _ in moving])
            decays = [decay for _, decay in moving]
            batch = Minibatch(w.new_tensor(0), w.gradient(), change_at, gradient_at, pick, np)
            reached: Vector = w
            try:
                reached = self._move(w, with_weight_decay(batch, w, decays) if any(decays) else batch).weights
            finally:  # a closure that raises must not leave the weights at a trial point
                if reached is w:
                    w.restore()
        return loss


def _moves(parameter: Tensor) -> bool:
    return parameter.requires_grad and parameter.grad is not None


def _random_state(device: torch.device) -> Callable[[], None]:
    """Returns a function that rewinds the generators to now, so that dropout repeats its masks."""
    host = torch.get_rng_state()
    accelerator = None if device.type == "cpu" else torch.get_device_module(device)
    state = accelerator and accelerator.get_rng_state(device)

    def rewind() -> None:
        torch.set_rng_state(host)
        if accelerator:
            accelerator.set_rng_state(state, device)

    return rewind


@contextmanager
def _running_statistics_kept() -> Iterator[None]:
    # An optimizer is never shown the model, so it has to meet the layers as they run.
    saved: dict[Tensor, Tensor] = {}

    def save(module: nn.Module, _: Any) -> None:
        if isinstance(module, _NormBase) and module.training:
            saved.update({buffer: buffer.clone() for buffer in module.buffers() if buffer not in saved})

    with register_module_forward_pre_hook(save):
        try:
            yield
        finally:
            for buffer, value in saved.items():
                buffer.copy_(value)
