"""Training steps as one CUDA graph."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

WARM_UP_STEPS = 3


def graphed(steps: Sequence[Callable[[], Tensor]]) -> Callable[[], Tensor]:
    """Capture independent steps as parallel arms of one graph. Warming up runs them, so the caller restores state."""
    streams = [torch.cuda.Stream() for _ in steps]

    def run_all() -> Tensor:
        main, losses = torch.cuda.current_stream(), []
        for step, stream in zip(steps, streams, strict=True):
            stream.wait_stream(main)
            with torch.cuda.stream(stream):
                losses.append(step())
        for stream in streams:
            main.wait_stream(stream)
        return torch.stack(losses)

    for _ in range(WARM_UP_STEPS):
        run_all()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        losses = run_all()

    def replay() -> Tensor:
        graph.replay()
        return losses.clone()

    return replay
