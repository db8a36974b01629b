"""Each kernel against stock PyTorch, on the same weights, precision and inputs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from bgtool.backends.dispatch import Backends
from bgtool.backends.probes import random_candidates
from bgtool.benchmarking.timing import Stopwatch
from bgtool.branches.filter import filter_branches
from bgtool.branches.sampler import heun_sample, noise_levels, slope
from bgtool.config import Config
from bgtool.models.denoiser import Denoiser
from bgtool.runs.store import Record
from bgtool.training.graphs import GraphedStep

STATE_SIZE, ACTION_SIZE = 4, 2  # maze2d-large's
CANDIDATES_PER_SEGMENT = 32


def row(name: str, unit: str, count: int, seconds: dict[str, float], limit_seconds: float | None = None) -> Record:
    ours = seconds["bgtool"]
    return {
        "name": name,
        "unit": unit,
        "rates": {contender: count / taken for contender, taken in seconds.items()},
        "speedup": min(taken for contender, taken in seconds.items() if contender != "bgtool") / ours,
        "share_of_limit": limit_seconds and limit_seconds / ours,
    }


def replayed(work: Callable[[], Tensor], device: torch.device) -> Callable[[], object]:
    """On a GPU, as a CUDA graph."""
    if device.type != "cuda":
        return work
    graphed = GraphedStep(work, device)
    return lambda: graphed.graph.replay()  # Not the bound method, which would let the weights go.


def _stock(
    work: Callable[..., Tensor], function: Callable[..., object], config: Config, watch: Stopwatch
) -> dict[str, Callable[[], object]]:
    """`work(function)`, with `function` as it is and compiled."""
    eager = partial(work, function)
    if config.preset == "smoke":  # Even importing the compiler takes longer than the preset may.
        return {"eager": eager}
    compiled = partial(work, torch.compile(function, dynamic=False))
    return {"eager": eager, "torch.compile": replayed(compiled, watch.device)}


@torch.no_grad()
def sampler_rows(config: Config, backends: Backends, watch: Stopwatch, scratch: Path) -> list[Record]:
    sizes, device, channels = config.denoiser, backends.device, STATE_SIZE + ACTION_SIZE + 2
    denoiser = Denoiser(channels, sizes.horizon, 16, 0, sizes.width, sizes.depth, sizes.heads).to(device)
    for parameter in denoiser.parameters():
        parameter.normal_(std=0.05)
    sigmas = noise_levels(config.branches.sampling_steps).to(device)
    kernel, precision = backends.sampler(denoiser, sigmas), backends.fast_precision
    per_token = sizes.depth * (16 * sizes.width**2 + 4 * sizes.horizon * sizes.width) + 4 * channels * sizes.width
    branch_seconds = (2 * len(sigmas) - 1) * sizes.horizon * per_token / watch.peak_flops(precision)

    def stock(modulation: Tensor, noise: Tensor, slope: Callable[..., Tensor]) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=precision == torch.bfloat16, cache_enabled=False):
            return heun_sample(denoiser, sigmas, modulation, noise, slope)

    rows = []
    for batch in [32] if config.preset == "smoke" else [512, 16_384]:
        modulation = denoiser.condition_modulation(torch.randn(batch, 16, device=device))
        inputs = modulation, torch.randn(batch, 1, sizes.horizon, channels, device=device)
        contenders = _stock(partial(stock, *inputs), slope, config, watch)
        seconds = watch.medians(contenders | {"bgtool": partial(kernel, *inputs)})
        rows.append(row(f"Sampler, batch {batch:,}", "branches/s", batch, seconds, batch * branch_seconds))
    return rows


def filter_rows(config: Config, backends: Backends, watch: Stopwatch, scratch: Path) -> list[Record]:
    count = 2**14 if config.preset == "smoke" else 2**20
    candidates = random_candidates(
        count // CANDIDATES_PER_SEGMENT, CANDIDATES_PER_SEGMENT, config.denoiser.horizon, backends.device
    )
    kernel, arguments = backends.filter(), (candidates, 0.995, 0.5)
    contenders = _stock(lambda function: function(*arguments)[1], filter_branches, config, watch)
    # Launched as the compiled baseline is, so that on a GPU neither pays for Python's call.
    seconds = watch.medians(contenders | {"bgtool": replayed(lambda: kernel(*arguments)[1], backends.device)})
    limit = sum(part.nbytes for part in candidates) / watch.peak_bytes()
    return [row(f"TD(n) filter, {count:,} candidates", "candidates/s", count, seconds, limit)]
