"""Replays a step as one CUDA graph, so that its many small kernels cost one launch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from objectives.training.step import BATCH_ARGUMENTS, Step


def capture(step: Step, example: Sequence[Tensor]) -> Step:
    """The arguments after the minibatch must be the same tensors in every call."""
    batch, rest = [t.clone() for t in example[:BATCH_ARGUMENTS]], example[BATCH_ARGUMENTS:]
    # Libraries set themselves up on their first calls, which a capture does not allow.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step(*batch, *rest)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step(*batch, *rest)

    def replay(*arguments: Tensor) -> None:
        torch._foreach_copy_(batch, list(arguments[:BATCH_ARGUMENTS]))
        graph.replay()

    return replay
