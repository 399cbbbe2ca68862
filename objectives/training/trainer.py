"""What a worker asks of any trainer, and the making of the one that a strategy names."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch

from objectives.data import Data
from objectives.optimizers.rule import Rule
from objectives.training.packed.pack import Pack
from objectives.training.plain import PlainTrainer
from objectives.training.run import Run
from objectives.training.strategy import Strategy
from objectives.training.task import Task


class Trainer(Protocol):
    width: int  # how many runs it can hold

    def admit(self, run: Run) -> None:
        """The run starts from its seed, or goes on from its state, whichever trainer left that."""

    def release(self, run: Run) -> None: ...

    def train_epoch(self) -> None:
        """One epoch for every run. It may be interrupted, since no run changes until `record_epoch`."""

    def record_epoch(self) -> None: ...


def make_trainer(
    task: Task,
    data: Data,
    rule: Rule,
    example: Mapping[str, Any],
    strategy: Strategy,
    device: torch.device,
    notice: Callable[[str], None],
) -> Trainer:
    """`example` is any valid set of hyperparameters."""
    if not strategy.packed:
        return PlainTrainer(task, data, device)
    pack = Pack(task, data, rule, example, strategy.width, device)
    pack.speed_up(strategy.compiled, notice)
    return pack
