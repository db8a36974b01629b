"""CUDA graphs for a function whose batch size changes from call to call."""

from collections.abc import Callable

import torch
from torch import Tensor

from bgtool.training.graphs import capturing

SMALLEST_BUCKET = 64
LARGEST_BUCKET = 4096


def bucket(rows: int) -> int:
    return max(SMALLEST_BUCKET, 1 << (rows - 1).bit_length())


class Graphed:
    """Replays `function`, which takes up to LARGEST_BUCKET rows, treats each alone and returns its last input's shape.

    Rows are padded to a power of two. All graphs share their input buffers and one memory pool, which is safe because
    they never overlap and each leaves its result outside the pool.
    """

    def __init__(
        self, function: Callable[..., Tensor], row_shapes: list[tuple[int, ...]], device: torch.device
    ) -> None:
        self.function, self.device = function, device
        with torch.inference_mode(False):
            self.inputs = [torch.zeros(LARGEST_BUCKET, *shape, device=device) for shape in row_shapes]
            self.output = torch.empty_like(self.inputs[-1])
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self.pool = torch.cuda.graph_pool_handle()
        self.capture_stream = torch.cuda.Stream(device)
        self.buffers_free = torch.cuda.current_stream(device).record_event()

    def __call__(self, *inputs: Tensor) -> Tensor:
        rows = len(inputs[0])
        # A capture in inference mode would leave the random generator with state that no later one may update.
        with torch.cuda.device(self.device), torch.inference_mode(False), torch.no_grad():
            if torch.cuda.is_current_stream_capturing():
                return self.function(*inputs)
            stream = torch.cuda.current_stream()
            stream.wait_event(self.buffers_free)  # The last call may have been on another stream.
            for buffer, given in zip(self.inputs, inputs, strict=True):
                buffer[:rows] = given
            size = bucket(rows)
            if size not in self.graphs:
                self.graphs[size] = self._capture(size)
            self.graphs[size].replay()
            result = self.output[:rows].clone()
            for buffer in *self.inputs, self.output:
                buffer.record_stream(stream)
            self.buffers_free = stream.record_event()
        return result

    def _capture(self, size: int) -> torch.cuda.CUDAGraph:
        inputs = [buffer[:size] for buffer in self.inputs]
        self.capture_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.capture_stream):
            self.function(*inputs)  # Compiles kernels and creates cuBLAS's workspace, which a capture may not.
        with capturing(self.capture_stream, self.pool) as graph:
            self.output[:size] = self.function(*inputs)
        return graph
