"""CUDA graphs: a safe capture, and a training step that is replayed."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

WARM_UP_STEPS = 3


@contextmanager
def capturing(stream: torch.cuda.Stream, pool: Any = None) -> Iterator[torch.cuda.CUDAGraph]:
    """A new graph of the block's work. However memory runs out, the error is torch.OutOfMemoryError."""
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # The collector might free another graph, which would break this capture.
    try:
        # Where ending the capture fails, torch doesn't go back to the caller's stream, but the outer block does.
        with torch.cuda.stream(stream), torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            yield graph
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        if isinstance(error.__context__, torch.OutOfMemoryError) or "out of memory" in str(error):
            raise torch.OutOfMemoryError(str(error)) from error
        raise
    finally:
        if collecting:
            gc.enable()


class GraphedStep:
    """`step` with a stream and a random generator of its own, so that several run at once and none affects another.

    Warming up runs the step, so the caller restores its state.
    """

    def __init__(self, step: Callable[[], Tensor], device: torch.device) -> None:
        self.step = step  # A graph holds only addresses, and this keeps what is there alive.
        with torch.cuda.device(device):
            self.stream = torch.cuda.Stream()
            default = torch.cuda.default_generators[torch.cuda.current_device()]
            shared, self.generator = default.graphsafe_get_state(), default.clone_state()
            default.graphsafe_set_state(self.generator)  # The graph draws from the state that it was captured with.
            try:
                with self._beside_current_stream():
                    for _ in range(WARM_UP_STEPS):
                        step()
                    with capturing(self.stream) as self.graph:
                        self.result = step()
            finally:
                self.stream.synchronize()
                default.graphsafe_set_state(shared)

    def start(self, count: int, seed: int) -> Callable[[], Tensor]:
        """Queues `count` steps. The function that it gives waits for them, and returns the sum of their results."""
        self.generator.manual_seed(seed)
        with self._beside_current_stream():
            total = torch.zeros_like(self.result)
            for _ in range(count):
                self.graph.replay()
                total += self.result

        def finish() -> Tensor:
            self.stream.synchronize()
            return total

        return finish

    def _beside_current_stream(self) -> torch.cuda.StreamContext:
        self.stream.wait_stream(torch.cuda.current_stream(self.stream.device))
        return torch.cuda.stream(self.stream)
