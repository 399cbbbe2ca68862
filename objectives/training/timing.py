"""Times the ways in which a GPU can train several trials at once, since no formula tells which is the fastest."""

import gc
import math
import time
import warnings
from dataclasses import replace

import torch

from objectives.training.packed.cuda_graph import STREAMS
from objectives.training.packed.pack import Pack
from objectives.training.setup import Listener, Setup
from objectives.training.strategy import Strategy

SECONDS = 0.05  # for each candidate
# A wider pack must be this much faster for each trial: it has more idle places, and trials learn of each other later.
WORTHWHILE = 1.1
_WIDENING = 4


def fastest(setup: Setup, limit: Strategy) -> Strategy:
    """Among packs up to the limit's width, or of just that width if it was asked for."""
    widths = sorted({math.ceil(limit.width / _WIDENING**power) for power in range(4)})
    candidates = [
        replace(limit, width=width, stacked=stacked, open=None)
        for width in ([limit.width] if limit.open == "stacking" else widths)
        for stacked in ([False, True] if limit.stacked and width > 1 else [False])
    ]
    if limit.open == "width":
        candidates = [each if each.stacked else replace(each, width=min(each.width, STREAMS)) for each in candidates]
    best, least = candidates[0], math.inf
    beaten: set[bool] = set()  # a kind that has stopped gaining from width gains no more
    last = {True: math.inf, False: math.inf}
    for candidate in dict.fromkeys(candidates):
        if candidate.stacked not in beaten:
            seconds = _seconds_for_a_trial(setup, candidate)
            gc.collect()
            torch.cuda.empty_cache()
            if seconds * (WORTHWHILE if candidate.width > best.width else 1) < least:
                best, least = candidate, seconds
            if not seconds * WORTHWHILE < last[candidate.stacked]:
                beaten.add(candidate.stacked)
            last[candidate.stacked] = seconds
    return best


def _seconds_for_a_trial(setup: Setup, candidate: Strategy) -> float:
    """Of one uncompiled step. Infinite if the candidate does not fit, or does not run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pack = Pack(setup, candidate.width, candidate.stacked)
            pack.speed_up(False, Listener(lambda _: None))
            once = _seconds(pack, 1)
            times = min(100, math.ceil(SECONDS / once))
            return _seconds(pack, times) / times / candidate.width
    except torch.AcceleratorError:
        raise
    except Exception:
        return math.inf


def _seconds(pack: Pack, steps: int) -> float:
    repeat = pack.idle_step()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(steps):
        repeat()
    torch.cuda.synchronize()
    return time.perf_counter() - began
