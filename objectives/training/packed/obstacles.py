"""What rules the fast path out even if a few steps agree, since its effect may come late or seldom."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from objectives.training.snapshot import attributes_of


def watch_for_obstacles(model: nn.Module) -> Callable[[bool], str | None]:
    """Call the result after a training pass, with whether that drew from a global generator."""
    before, versions = _python_state(model), [p._version for p in model.parameters()]

    def obstacle(draws: bool) -> str | None:
        parameters = list(model.parameters())
        found = {
            "it draws random numbers outside nn.Dropout": draws,
            "it has gradient hooks": _has_gradient_hooks(model),
            "it changes its weights as it runs": [p._version for p in parameters] != versions,
            "it keeps Python state between calls": _python_state(model) != before,
            "its gradients are sparse": any(p.grad is not None and p.grad.is_sparse for p in parameters),
            "its weights are complex, or of several types": any(p.is_complex() for p in parameters)
            or len({p.dtype for p in parameters if p.requires_grad}) > 1,
        }
        return next((reason for reason, holds in found.items() if holds), None)

    return obstacle


def _python_state(model: nn.Module) -> list[Any]:
    numbers = [(name, repr(value)) for name, value in attributes_of(model) if not isinstance(value, Tensor)]
    tensors = [(name, value._version) for name, value in attributes_of(model) if isinstance(value, Tensor)]
    return [numbers, tensors]


def _has_gradient_hooks(model: nn.Module) -> bool:
    on_parameters = any(p._backward_hooks or p._post_accumulate_grad_hooks for p in model.parameters())
    layers = (layer for layer in model.modules() if not isinstance(layer, torch.jit.ScriptModule))
    return on_parameters or any(layer._backward_hooks or layer._backward_pre_hooks for layer in layers)
