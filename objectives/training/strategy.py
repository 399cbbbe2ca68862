"""Chooses the trainer, the pack's width, compilation and precision for a model, a device and an amount of work."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from objectives.training.hardware import has_fast_bfloat16, total_memory
from objectives.training.packed.compiler import has_compiler
from objectives.training.task import Task, Traits

# Below this many operations in a minibatch's forward pass, a CPU spends its time on overhead, which a pack shares.
SMALL_FLOPS = 1e7
# A GPU is full at about this many, over the whole pack.
GPU_FLOPS = 2e10
CPU_WIDTH, GPU_WIDTH = 8, 40  # much wider, and most of a survey would start before any trial had ended
# Compiling takes about 20 s, once for each machine. The estimate below is of the time without it.
WORTH_COMPILING_SECONDS = 30
_STEP_OVERHEAD_SECONDS, _FLOPS_PER_SECOND = 1e-3, {"cpu": 5e10, "gpu": 2e13}


@dataclass(frozen=True)
class Strategy:
    packed: bool
    width: int = 1
    compiled: bool = False
    reason: str = ""

    def __str__(self) -> str:
        how = f"packs of {self.width}" if self.width > 1 else "one trial at a time"
        how = f"{how}, {'compiled' if self.compiled else 'not compiled'}" if self.packed else "the plain trainer"
        return f"{how} ({self.reason})" if self.reason else how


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
    check: Callable[[], str | None],
) -> Strategy:
    """`width` and `compiled` are the user's wishes. `check` says why the fast path may not be used, if it may not."""
    traits, on_cpu, as_asked = task.traits, devices == ["cpu"], (width, compiled) == (1, False)
    flops, small = traits.flops * task.batch_size, _is_small(traits, task.batch_size)
    share = max(1, min(work.trials, math.ceil(work.all_trials / work.workers)))
    if width is None and on_cpu:
        width = CPU_WIDTH if small and share >= CPU_WIDTH / 2 else 1
    elif width is None:
        # Weights, their copies and gradients, and the activations of two evaluations.
        trial_bytes = 4 * (12 * traits.n_weights + 4 * task.batch_size * traits.activations)
        fitting = total_memory(devices[0]) / 2 / math.ceil(work.workers / len(devices)) / trial_bytes
        widest = max(1, int(min(GPU_WIDTH, GPU_FLOPS / flops, fitting)))
        width = math.ceil(share / math.ceil(share / widest))  # the last pack is as full as the first
    if compiled is None:
        steps = work.trials * task.epochs * (work.examples // task.batch_size)
        overhead = _STEP_OVERHEAD_SECONDS / (1 if on_cpu else width)  # on a GPU, a pack shares one graph's launches
        seconds = steps * (overhead + work.passes * flops / _FLOPS_PER_SECOND["cpu" if on_cpu else "gpu"])
        # On a CPU the compiler's convolutions and pooling are slower than the library's.
        compiled = seconds > WORTH_COMPILING_SECONDS and not (on_cpu and traits.convolutional)
    reason = "no C++ compiler was found" if compiled and not has_compiler() else ""
    compiled = compiled and not reason
    if as_asked or (on_cpu and width == 1 and not compiled):
        return Strategy(False, reason="as asked" if as_asked else reason or "the fast path would gain nothing here")
    if obstacle := check():
        return Strategy(False, reason=f"the fast path is not used, since {obstacle}")
    return Strategy(True, width, compiled, reason)


def choose_precision(traits: Traits, batch_size: int, device: str) -> str:
    if traits.double:
        return "float64"
    gains = has_fast_bfloat16(device) and not _is_small(traits, batch_size)
    return "bfloat16" if gains else "float32"


def gains_from_threads(task: Task) -> bool:
    return not _is_small(task.traits, task.batch_size)


def _is_small(traits: Traits, batch_size: int) -> bool:
    return traits.flops * batch_size < SMALL_FLOPS and not traits.convolutional
