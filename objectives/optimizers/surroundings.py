"""The model around an optimizer's parameters: its buffers, and its replicas on other ranks."""

import gc
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


class Buffers:
    """Some modules' buffers as they were at one moment."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._kept: list[tuple[nn.Module, str, Tensor | None, Tensor | None]] = []
        self.add(modules)

    def add(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            for name, buffer in module._buffers.items():
                value = buffer.detach().clone() if buffer is not None and _is_writable(buffer) else None
                self._kept.append((module, name, buffer, value))

    def restore(self) -> None:
        for module, name, buffer, value in self._kept:
            module._buffers[name] = buffer  # a layer may replace its buffer, where BatchNorm writes into it
            if buffer is not None and value is not None:
                buffer.data.copy_(value)


def _is_writable(buffer: Tensor) -> bool:
    if nn.parameter.is_lazy(buffer) or buffer.layout != torch.strided or buffer.is_inference():
        return False
    return buffer.is_contiguous() or 0 not in buffer.stride()


class Surroundings:
    """An optimizer is not shown the model, so unless one is given it is looked for among the live modules, once.

    Hooks on every module would not do: compiled code does not call them.
    """

    def __init__(self, parameters: list[Tensor], model: nn.Module | None) -> None:
        live = [model] if model is not None else _live_modules()
        ours = set(parameters)
        owners = [module for module in live if not ours.isdisjoint(module.parameters())]
        self.modules = list({id(part): part for owner in owners for part in owner.modules()}.values())
        self.ranks = next((owner.process_group for owner in owners if isinstance(owner, DistributedDataParallel)), None)
        known = set(map(id, self.modules))
        self._others = [
            module
            for module in live
            if len(module._buffers) and id(module) not in known and not isinstance(module, torch.jit.ScriptModule)
        ]

    @contextmanager
    def first_evaluation(self) -> Iterator[Buffers]:
        """Gives the buffers from before it. The first time, it also takes in whatever other modules run."""
        before, thread = Buffers(self.modules), threading.get_ident()

        def take_in(module: nn.Module, _: Any) -> None:
            if not torch.compiler.is_compiling() and threading.get_ident() == thread and module not in self.modules:
                self.modules.append(module)
                before.add([module])

        with ExitStack() as hooks:
            while self._others:
                hooks.enter_context(self._others.pop().register_forward_pre_hook(take_in))
            yield before

    def mean_over_ranks(self, value: Tensor) -> Tensor:
        if self.ranks is None:
            return value
        torch.distributed.all_reduce(value := value.detach().clone(), group=self.ranks)
        return value / self.ranks.size()

    def from_first_rank(self, number: int, device: torch.device) -> int:
        if self.ranks is None:
            return number
        shared = [number]
        torch.distributed.broadcast_object_list(shared, group=self.ranks, group_src=0, device=device)
        return shared[0]


def _live_modules() -> list[nn.Module]:
    frozen = gc.get_freeze_count()
    gc.unfreeze()
    found = [each for each in gc.get_objects() if issubclass(type(each), nn.Module) and "_modules" in vars(each)]
    if frozen:
        gc.freeze()
    return found


def watching_for_accumulation(parameters: list[Tensor], closure: Callable[[], Any]) -> tuple[Any, bool]:
    """The closure's result, and whether its first backward pass added to a gradient from before it."""
    witness = next((p for p in reversed(parameters) if p.grad is not None and p.requires_grad), None)
    if witness is None:
        return closure(), False
    carried: list[bool] = []

    def look(_: Tensor) -> None:
        carried.append(not carried and witness.grad is not None and bool(witness.grad.to_dense().any()))

    with witness.register_hook(look):
        return closure(), any(carried)
