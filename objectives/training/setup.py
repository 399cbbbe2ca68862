"""What a worker makes a trainer from, and how it hears of the making."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from objectives.data import Data
from objectives.optimizers.rule import Rule
from objectives.training.task import Task


@dataclass(frozen=True)
class Setup:
    task: Task
    data: Data
    rule: Rule
    example: Mapping[str, Any]  # any valid set of hyperparameters
    device: torch.device

    @property
    def identity(self) -> tuple[object, ...]:
        """What tells one step from another, short of the user's own code."""
        task = self.task
        model = task.model_spec if task.builtin else task.traits
        rule = self.rule.step.__module__, sorted(self.example)
        return (
            model,
            task.precision,
            task.augment,
            task.average,
            task.batch_size,
            self.data.has_ignored,
            task.traits.handling,
            rule,
        )


@dataclass(frozen=True)
class Listener:
    notice: Callable[[str], None]  # of something unplanned
    busy: Callable[[str], AbstractContextManager[object]] = nullcontext  # around something slow
