"""A trial's state between two epochs, in torch's own terms, so that any trainer can go on from it."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


class Kept(Protocol):
    """A state as a trainer finds it cheapest to keep."""

    def snapshot(self) -> "Snapshot": ...

    def without_optimizer(self) -> "Kept":
        """The model that was validated, and nothing else."""


@dataclass(frozen=True)
class Snapshot:
    model: dict[str, Any]  # by qualified name: parameters, buffers, and attributes that are tensors or numbers
    frozen: list[str] = field(default_factory=list)
    group: dict[str, Any] = field(default_factory=dict)  # of the optimizer's parameter group
    moments: dict[str, dict[str, Any]] = field(default_factory=dict)  # the optimizer's state, by parameter
    average: dict[str, Tensor] = field(default_factory=dict)  # of some of the model's entries
    whole_optimizer: dict[str, Any] | None = None  # an outside one's `state_dict`, in place of `group` and `moments`

    def snapshot(self) -> "Snapshot":
        return self

    def without_optimizer(self) -> "Snapshot":
        return Snapshot(self.model | self.average, self.frozen)


def attributes_of(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """The state that a model keeps in plain Python, such as a step counter."""
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            numbers = value if type(value) is list else [value]
            is_plain = all(type(number) in (bool, int, float) for number in numbers)
            if name != "training" and (is_plain or (type(value) is Tensor and not value.requires_grad)):
                yield f"{prefix}.{name}".removeprefix("."), value


def state_of(model: nn.Module) -> dict[str, Any]:
    """Not a copy. Sparse tensors are left out, as constants."""
    entries = (*model.named_parameters(), *model.named_buffers(), *attributes_of(model))
    return {name: value for name, value in entries if not isinstance(value, Tensor) or value.layout == torch.strided}


def take_snapshot(model: nn.Module, optimizer: torch.optim.Optimizer | None = None) -> Snapshot:
    parameters = dict(model.named_parameters())
    frozen = [name for name, p in parameters.items() if not p.requires_grad]
    if optimizer is None:
        return Snapshot(_copied(state_of(model)), frozen)
    group = {key: value for key, value in optimizer.param_groups[0].items() if key != "params"}
    moments = {name: _copied(optimizer.state[p]) for name, p in parameters.items() if p in optimizer.state}
    return Snapshot(_copied(state_of(model)), frozen, group, moments)


def whole_state(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    return tree_map_only(Tensor, lambda t: t.detach().to("cpu", copy=True), optimizer.state_dict())


def _copied(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else copy.copy(value)
        for name, value in values.items()
    }


@torch.no_grad()
def restore_model(model: nn.Module, snapshot: Snapshot, device: torch.device) -> nn.Module:
    current = state_of(model)
    for name, value in _copied(snapshot.model).items():
        now = current.get(name)
        if isinstance(now, Tensor) and isinstance(value, Tensor) and now.shape == value.shape:
            if not torch.equal(now.cpu(), value):  # a constant may be an expanded view, which cannot be written to
                now.copy_(value)
        else:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, value.to(device) if isinstance(value, Tensor) else value)
    frozen = set(snapshot.frozen)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name not in frozen)
    return model


def restore_optimizer(optimizer: torch.optim.Optimizer, model: nn.Module, snapshot: Snapshot) -> None:
    if snapshot.whole_optimizer:
        return optimizer.load_state_dict(copy.deepcopy(snapshot.whole_optimizer))
    optimizer.param_groups[0].update(snapshot.group)
    for name, parameter in model.named_parameters():
        for key, value in _copied(snapshot.moments.get(name, {})).items():
            like_parameter = key != "step" and isinstance(value, Tensor)
            optimizer.state[parameter][key] = torch.empty_like(parameter).copy_(value) if like_parameter else value
