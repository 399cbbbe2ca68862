"""Chooses the trainer, the pack's width, compilation and precision for a model, a device and an amount of work."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from objectives.training.hardware import has_fast_bfloat16
from objectives.training.packed.compiler import has_compiler
from objectives.training.packed.cuda_graph import STREAMS
from objectives.training.task import Task, Traits

# Below this many operations in a minibatch's forward pass, a CPU spends its time on overhead, which a pack shares.
SMALL_FLOPS = 1e7
CPU_WIDTH, GPU_WIDTH = 8, 40  # much wider, and most of a survey would start before any trial had ended
# Compiling takes about 20 s, once for each machine. The estimate below is of the time without it.
WORTH_COMPILING_SECONDS = 30
_STEP_OVERHEAD_SECONDS, _FLOPS_PER_SECOND = 1e-3, {"cpu": 5e10, "gpu": 2e13}


@dataclass(frozen=True)
class Strategy:
    packed: bool
    width: int = 1
    compiled: bool = False
    stacked: bool = False  # as one vmapped step, not each in a lane
    reason: str = ""
    # What a timing on the GPU has yet to choose: whether to stack, or the width too. The fields then give its limits.
    open: Literal["stacking", "width"] | None = None

    def __str__(self) -> str:
        how = "one trial at a time"
        if self.width > 1:
            how = f"packs of {'up to ' if self.open == 'width' else ''}{self.width}"
            how += "" if self.stacked or self.open else " on separate streams"
        how = f"{how}, {'compiled' if self.compiled else 'not compiled'}" if self.packed else "the plain trainer"
        return f"{how} ({self.reason})" if self.reason else how

    def simpler(self, on_cpu: bool) -> "Strategy":
        """With one feature less. A GPU still gains from a graph of the uncompiled step, and a CPU gains nothing."""
        if self.stacked and self.width > 1 and (self.compiled or not on_cpu):
            return Strategy(True, 1 if on_cpu else min(self.width, STREAMS), self.compiled)
        return Strategy(True, self.width) if self.compiled and not on_cpu else Strategy(False)

    def narrowed(self, width: int) -> "Strategy":
        return replace(self, width=width) if width > 1 else replace(self, width=1, stacked=False, open=None)


@dataclass(frozen=True)
class Work:
    trials: int  # in this study
    all_trials: int  # in the whole launch
    examples: int
    passes: int
    workers: int


def choose(
    task: Task,
    work: Work,
    devices: list[str],
    width: int | None,
    compiled: bool | None,
    check: Callable[[bool], str | None],
) -> Strategy:
    """`width` and `compiled` are the user's wishes. `check(stacked)` says why such a pack may not be used, if so."""
    traits, on_cpu, as_asked = task.traits, devices == ["cpu"], (width, compiled) == (1, False)
    flops, small = traits.flops * task.batch_size, _is_small(traits, task.batch_size)
    share = max(1, min(work.trials, math.ceil(work.all_trials / work.workers)))
    undecided: Literal["stacking", "width"] | None = None if on_cpu else "stacking" if width else "width"
    if width is None and on_cpu:
        width = CPU_WIDTH if small and share >= CPU_WIDTH / 2 else 1
    elif width is None:
        width = math.ceil(share / math.ceil(share / GPU_WIDTH))  # the last pack is as full as the first
    width = min(width, work.trials)
    if compiled is None:
        steps = work.trials * task.epochs * (work.examples // task.batch_size)
        overhead = _STEP_OVERHEAD_SECONDS / (1 if on_cpu else width)  # on a GPU, a pack shares one graph's launches
        seconds = steps * (overhead + work.passes * flops / _FLOPS_PER_SECOND["cpu" if on_cpu else "gpu"])
        # On a CPU the compiler's convolutions and pooling are slower than the library's.
        compiled = seconds > WORTH_COMPILING_SECONDS and not (on_cpu and traits.convolutional)
    reason = "no C++ compiler was found" if compiled and not has_compiler() else ""
    if compiled and traits.recurrent and not on_cpu:
        reason = "the compiler does not take cuDNN's recurrent layers"
    compiled = compiled and not reason
    if as_asked or (on_cpu and width == 1 and not compiled):
        return Strategy(False, reason="as asked" if as_asked else reason or "the fast path would gain nothing here")
    chosen = Strategy(True, width, compiled, width > 1, reason, undecided if width > 1 else None)
    if (obstacle := check(chosen.stacked)) is None:
        return chosen
    if chosen.stacked and (compiled or not on_cpu) and check(False) is None:
        if on_cpu:
            return Strategy(True, 1, compiled, reason=f"trials are not stacked, since {obstacle}")
        return replace(chosen, stacked=False)
    return Strategy(False, reason=f"the fast path is not used, since {obstacle}")


def within_memory(strategy: Strategy, task: Task, free_bytes: float) -> Strategy:
    """Halves a width that is still open, until the pack takes half of what is free."""
    # Weights, their copies and gradients, and the activations of two evaluations.
    trial_bytes = 4 * (12 * task.traits.n_weights + 4 * task.batch_size * task.traits.activations)
    while strategy.open == "width" and strategy.width > 1 and strategy.width * trial_bytes > free_bytes / 2:
        strategy = strategy.narrowed(strategy.width // 2)
    return strategy


def choose_precision(traits: Traits, batch_size: int, devices: list[str]) -> str:
    if traits.double:
        return "float64"
    gains = all(map(has_fast_bfloat16, devices)) and not _is_small(traits, batch_size)
    return "bfloat16" if gains else "float32"


def gains_from_threads(task: Task) -> bool:
    return not _is_small(task.traits, task.batch_size)


def _is_small(traits: Traits, batch_size: int) -> bool:
    return traits.flops * batch_size < SMALL_FLOPS and not traits.convolutional
