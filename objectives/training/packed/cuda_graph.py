"""Replays a step as CUDA graphs, so that its many small kernels cost one launch, and several trials' overlap."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

STREAMS = 16


def warm_up_stream() -> None:
    """cuBLAS keeps a workspace for each stream for ever. Taken later, it may pin a large block that was freed."""
    for dtype in (torch.float32, torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float32):
        with torch.enable_grad():
            w = torch.ones(16, 16, device="cuda", dtype=dtype, requires_grad=True)
            torch.addmm(w[0], w, w).sum().backward()  # the backward pass has a thread, and so a workspace, of its own


@cache
def _stream(index: int) -> torch.cuda.Stream:
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        warm_up_stream()
    return stream


def capture(step: Callable[..., object], lanes: Sequence[Sequence[Tensor]]) -> Callable[[], None]:
    """Returns a function that does `step(*lane)` for every lane, side by side. The lanes share nothing that changes."""
    streams = [_stream(index % STREAMS) for index in range(len(lanes))]
    graphs = [_capture(step, lane, stream) for lane, stream in zip(lanes, streams, strict=True)]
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


def _capture(step: Callable[..., object], lane: Sequence[Tensor], stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):  # also restores the stream, which a failed capture does not
        step(*lane)  # libraries set themselves up on their first call, which a capture does not allow
        if stream is _stream(0):
            _refuse_waits(step, lane)
        with torch.cuda.graph(graph, stream=stream):
            step(*lane)
    return graph


def _refuse_waits(step: Callable[..., object], lane: Sequence[Tensor]) -> None:
    """A step that waits for the device cannot be captured. Failing here leaves the allocator in order."""
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        step(*lane)
    finally:
        torch.cuda.set_sync_debug_mode("default")
