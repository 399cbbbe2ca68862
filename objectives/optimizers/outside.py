"""Anyone's `torch.optim` class, or a function that builds one or several. Only the plain trainer can run them."""

import inspect
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import nn

from objectives.factories import Source, resolve
from objectives.optimizers.rule import Closure, Move, Rule, State


class Several(torch.optim.Optimizer):
    """Optimizers of different parameters, such as Muon's matrices and AdamW's rest, that step together."""

    def __init__(self, members: Sequence[torch.optim.Optimizer]) -> None:
        super().__init__([p for member in members for group in member.param_groups for p in group["params"]], {})
        self.members = members
        self._share_groups()

    def _share_groups(self) -> None:
        self.param_groups = [group for member in self.members for group in member.param_groups]

    def step(self, closure: Any = None) -> Any:
        loss = closure and closure()
        for member in self.members:
            member.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {"members": [member.state_dict() for member in self.members]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for member, state in zip(self.members, state_dict["members"], strict=True):
            member.load_state_dict(state)
        self._share_groups()


def make(source: Source, model: nn.Module, /, **settings: Any) -> torch.optim.Optimizer:
    """A first argument named `model` gets the model, and any other its parameters. `beta1` and `beta2` make `betas`."""
    factory = resolve(source)
    arguments = inspect.signature(factory).parameters
    if "betas" in arguments and {"beta1", "beta2"} & (settings.keys() - arguments.keys()):
        usual = settings.get("betas", arguments["betas"].default)
        settings["betas"] = [settings.pop(f"beta{number}", beta) for number, beta in enumerate(usual, 1)]
    settings = {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
    made = factory(model if next(iter(arguments), None) == "model" else model.parameters(), **settings)
    members = made if isinstance(made, list | tuple) else [made]
    if not all(isinstance(member, torch.optim.Optimizer) for member in members):
        raise TypeError(f"it gave a {type(made).__name__}, not a torch.optim.Optimizer or a list of them")
    return members[0] if len(members) == 1 else Several(members)


def set_mode(optimizer: torch.optim.Optimizer, mode: str) -> bool:
    """`train` or `eval`, for one that keeps other weights for each, as Schedule-Free does. Says whether it does."""
    members = optimizer.members if isinstance(optimizer, Several) else [optimizer]
    switches = [switch for member in members if callable(switch := getattr(member, mode, None))]
    for switch in switches:
        switch()
    return bool(switches)


@cache
def _takes_a_closure(kind: Any) -> bool:
    return len(inspect.signature(kind.step).parameters) > 1


def _drive(optimizer: Any, closure: Closure, loss_fn: Closure, draws: Sequence[float]) -> State:
    if _takes_a_closure(type(optimizer)):  # type: ignore[arg-type]
        optimizer.step(closure)
    else:
        closure()
        optimizer.step()
    return {}


def _no_pure_step(*_: object) -> Move:
    raise NotImplementedError("an outside optimizer has no pure function")


def rule_of(source: Source) -> Rule:
    return Rule(lambda w, **_: {}, _no_pure_step, partial(make, source), drive=_drive, is_outside=True)
