"""Replays a step as CUDA graphs, so that its many small kernels cost one launch, and several trials' overlap."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from objectives.training.hardware import release_memory, take_workspaces

STREAMS = 16


@cache
def _stream(index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream()


def capture(step: Callable[..., object], lanes: Sequence[Sequence[Tensor]]) -> Callable[[], None]:
    """Returns a function that does `step(*lane)` for every lane, side by side. The lanes share nothing that changes."""
    release_memory()
    with torch.cuda.stream(_stream(0)):  # also restores the stream, which a failed capture does not
        take_workspaces()
        step(*lanes[0])  # libraries set themselves up on their first call, which a capture does not allow
        _refuse_waits(step, lanes[0])
        release_memory()
        graphs = [_capture(step, lane) for lane in lanes]
    streams = [_stream(index % STREAMS) for index in range(len(lanes))]
    if len(graphs) == 1:
        return graphs[0].replay
    main, ready, done = torch.cuda.current_stream(), torch.cuda.Event(), [torch.cuda.Event() for _ in graphs]

    def replay() -> None:
        ready.record(main)
        try:
            for graph, stream, finished in zip(graphs, streams, done, strict=True):
                ready.wait(stream)
                torch.cuda.set_stream(stream)
                graph.replay()
                finished.record(stream)
                finished.wait(main)
        finally:
            torch.cuda.set_stream(main)

    return replay


def _capture(step: Callable[..., object], lane: Sequence[Tensor]) -> torch.cuda.CUDAGraph:
    """cuBLAS's workspaces are taken within the graph's own memory. Shared, lanes would race for them, and the end of
    one graph would free them under the others (pytorch/pytorch#193402)."""
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, stream=_stream(0)):
            take_workspaces()
            step(*lane)
    finally:
        torch._C._cuda_clearCublasWorkspaces()
    return graph


def _refuse_waits(step: Callable[..., object], lane: Sequence[Tensor]) -> None:
    """A step that waits for the device cannot be captured. Failing here leaves the allocator in order."""
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        step(*lane)
    finally:
        torch.cuda.set_sync_debug_mode("default")
