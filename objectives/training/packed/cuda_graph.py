"""Replays a step as one CUDA graph, so that its many small kernels cost one launch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from objectives.training.packed.step import BATCH_ARGUMENTS, Step


def capture(step: Step, example: Sequence[Tensor]) -> Step:
    """The arguments after the minibatch must be the same tensors in every call."""
    batch, rest = [t.clone() for t in example[:BATCH_ARGUMENTS]], example[BATCH_ARGUMENTS:]
    # Libraries set themselves up on their first calls, which a capture does not allow.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):  # also restores the stream, which a failed capture does not
        for _ in range(2):
            step(*batch, *rest)
        # A step that waits for the device cannot be captured. Failing here leaves the allocator in order.
        torch.cuda.set_sync_debug_mode("error")
        try:
            step(*batch, *rest)
        finally:
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            step(*batch, *rest)

    def replay(*arguments: Tensor) -> None:
        torch._foreach_copy_(batch, list(arguments[:BATCH_ARGUMENTS]))
        graph.replay()

    return replay
