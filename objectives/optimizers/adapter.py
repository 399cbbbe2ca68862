"""Runs an update rule as a `torch.optim.Optimizer`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.module import register_module_forward_pre_hook

from objectives.optimizers.rule import Minibatch, Move, pick, with_weight_decay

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
        weights = _FlatView([p for p, _ in moving])

        def evaluate(at: Tensor, function: Closure) -> Tensor:
            weights.write(at)
            rewind()
            with _running_statistics_kept(), torch.set_grad_enabled(function is closure):
                return torch.as_tensor(function()).detach()

        def gradient_at(at: Tensor) -> Tensor:
            for p in weights.parameters:
                p.grad = None
            evaluate(at, closure)
            return weights.gradient()

        with torch.no_grad():
            w = weights.read()
            before = torch.as_tensor(loss).detach()
            batch = Minibatch(
                before, weights.gradient(), lambda at: evaluate(at, loss_fn or closure), gradient_at, pick
            )
            if any(decay for _, decay in moving):
                decays = torch.cat([w.new_full((p.numel(),), decay) for p, decay in moving])
                batch = with_weight_decay(batch, w, decays)
            try:
                w = self._move(w, batch).weights
            finally:  # a closure that raises must not leave the weights at a trial point
                weights.write(w)
        return loss


def _moves(parameter: Tensor) -> bool:
    return parameter.requires_grad and parameter.grad is not None


class _FlatView:
    """Parameters read and written as one vector, of at least single precision."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        self.dtype = reduce(torch.promote_types, {p.dtype for p in parameters}, torch.float32)
        if self.dtype.is_complex or len({p.device for p in parameters}) > 1:
            raise ValueError("the parameters must be real and on one device")

    def read(self) -> Tensor:
        self._held = self._join(self.parameters)
        return self._held

    def gradient(self) -> Tensor:
        return self._join([torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in self.parameters])

    def _join(self, tensors: list[Tensor]) -> Tensor:
        return torch._utils._flatten_dense_tensors(tensors).to(self.dtype, copy=len(tensors) == 1)

    def write(self, w: Tensor) -> None:
        if w is self._held:
            return
        self._held = w
        torch._foreach_copy_(self.parameters, torch._utils._unflatten_dense_tensors(w, self.parameters))
        # An enclosing autocast would go on using its copies of the old weights.
        torch.clear_autocast_cache()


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
