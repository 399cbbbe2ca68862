"""How a learning rate changes from step to step. Importable without torch."""

import math
from collections.abc import Mapping
from itertools import count
from typing import Any

from objectives.spaces import is_of_the_task

STEP = "step"  # the rule's own decay between epochs, so no change from step to step
# A factor on the rate, from the share of the steps after the warm-up that are done.
SCHEDULES = {
    STEP: lambda done: 1.0,
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
}
KEYS = ("schedule", "warmup")


def timing_of(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    return {key: hyperparameters[key] for key in KEYS if key in hyperparameters}


def rule_arguments(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in hyperparameters.items() if not (key in KEYS or is_of_the_task(key))}


def factor(step: int, steps: int, schedule: str = STEP, warmup: float = 0.0) -> float:
    """For a step that counts from 0. The rate rises evenly over the share `warmup` of all the `steps`."""
    rising = round(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return SCHEDULES[schedule](min(1, (step - rising) / max(steps - rising, 1)))


def follow_schedule(optimizer: Any, steps: int, schedule: str = STEP, warmup: float = 0.0, first: int = 0) -> None:
    """Scales every group's rate for the length of each `optimizer.step`, so that a scheduler may act on it as well."""
    counter = count(first)
    own: list[float] = []

    def scale(*_: object) -> None:
        now = factor(next(counter), steps, schedule, warmup)
        own[:] = [group["lr"] for group in optimizer.param_groups]
        for group in optimizer.param_groups:
            group["lr"] = group["lr"] * now

    def restore(*_: object) -> None:
        for group, rate in zip(optimizer.param_groups, own, strict=True):
            group["lr"] = rate

    optimizer.register_step_pre_hook(scale)
    optimizer.register_step_post_hook(restore)
