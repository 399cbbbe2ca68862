"""Times the ways in which a GPU can train several trials at once, since no formula tells which is the fastest."""

import math
import time
import warnings
from dataclasses import replace

import torch

from objectives.training.hardware import is_out_of_memory, release_memory
from objectives.training.packed.cuda_graph import STREAMS
from objectives.training.packed.pack import Pack
from objectives.training.setup import Listener, Setup
from objectives.training.strategy import Strategy

SECONDS = 0.05  # for each candidate
# A wider pack must be this much faster for each trial: it has more idle places, and trials learn of each other later.
WORTHWHILE = 1.1
_WIDENING = 4
_DOES_NOT_FIT = 1e9  # seconds: worse than any that runs, and better than one that never will


def fastest(setup: Setup, limit: Strategy) -> Strategy:
    """Among packs up to the limit's width, or of just that width if it was asked for."""
    timed: dict[Strategy, float] = {}
    for stacked in (False, True) if limit.stacked else (False,):
        before = math.inf
        for width in _widths(limit, stacked):
            candidate = replace(limit, width=width, stacked=stacked, open=None)
            seconds = timed[candidate] = _seconds_for_a_trial(setup, candidate)
            release_memory()
            if not seconds * WORTHWHILE < before:
                break
            before = seconds
    if (least := min(timed.values())) == _DOES_NOT_FIT:
        raise torch.OutOfMemoryError("no pack of that width fits")
    good = [candidate for candidate, seconds in timed.items() if seconds <= least * WORTHWHILE]
    return min(good, key=lambda candidate: (candidate.width, timed[candidate]))


def _widths(limit: Strategy, stacked: bool) -> list[int]:
    if limit.open == "stacking":
        return [limit.width]
    widest = limit.width if stacked else min(limit.width, STREAMS)
    widths = {math.ceil(widest / _WIDENING**power) for power in range(3)}
    return sorted(widths - {1} if stacked else widths | {1})


def _seconds_for_a_trial(setup: Setup, candidate: Strategy) -> float:
    """Of one uncompiled step."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pack = Pack(setup, candidate.width, candidate.stacked)
            pack.speed_up(False, Listener(lambda _: None))
            once = _seconds(pack, 1)
            times = min(100, math.ceil(SECONDS / once))
            return _seconds(pack, times) / times / candidate.width
    except Exception as error:
        if isinstance(error, torch.AcceleratorError) and not is_out_of_memory(error):
            raise
        return _DOES_NOT_FIT if is_out_of_memory(error) else math.inf


def _seconds(pack: Pack, steps: int) -> float:
    repeat = pack.idle_step()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(steps):
        repeat()
    torch.cuda.synchronize()
    return time.perf_counter() - began
