"""Side-by-side medians, and this machine's limits."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

FEWEST_ROUNDS, MOST_ROUNDS = 3, 200


@dataclass(frozen=True)
class Stopwatch:
    device: torch.device
    patience: float  # seconds to spend on one comparison, once it has had its fewest rounds

    def once(self, work: Callable[[], object]) -> float:
        # One thread's CPU time is what it would take on an idle machine.
        clock = time.process_time if self.device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
        start = clock()
        work()
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return clock() - start

    def medians(self, contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
        """Seconds for each, after a warm-up. They take turns, so that a busy spell slows them alike."""
        for work in contenders.values():
            self.once(work)
        rounds: list[list[float]] = []
        while len(rounds) < FEWEST_ROUNDS or (len(rounds) < MOST_ROUNDS and sum(map(sum, rounds)) < self.patience):
            rounds.append([self.once(work) for work in contenders.values()])
        return dict(zip(contenders, map(statistics.median, zip(*rounds, strict=True)), strict=True))

    def peak_flops(self, dtype: torch.dtype) -> float:
        size = 8192 if self.device.type == "cuda" else 1536
        left, right, out = torch.randn(3, size, size, device=self.device).to(dtype)
        products: list[Callable[[], object]] = [partial(torch.mm, left, right, out=out)]
        if left.is_cpu and dtype == torch.float32:  # torch's MKL leaves AVX-512 unused on AMD's cores.
            products.append(partial(np.matmul, left.numpy(), right.numpy(), out=out.numpy()))
        return 2 * size**3 / min(self.once(product) for product in products for _ in range(8))

    def peak_bytes(self) -> float:
        """Bytes read a second, from more memory than the caches hold."""
        values = torch.ones(1 << 26, device=self.device)
        return values.nbytes / min(self.once(values.sum) for _ in range(8))
