"""Each kernel against stock PyTorch, on the same weights, precision and inputs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bgtool.backends.dispatch import Backends
from bgtool.backends.probes import random_candidates
from bgtool.benchmarking.timing import Stopwatch
from bgtool.branches.filter import filter_branches
from bgtool.branches.sampler import heun_sample, noise_levels, slope
from bgtool.config import Config
from bgtool.data.dataset import Dataset
from bgtool.models.denoiser import Denoiser
from bgtool.runs.store import Record
from bgtool.training.dt_job import DtData, dt_job, new_policy
from bgtool.training.graphs import graphed
from bgtool.training.loop import stepper

STATE_SIZE, ACTION_SIZE, EPISODE_LENGTH = 4, 2, 800  # maze2d-large's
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


def _stock(
    eager: Callable[[], Tensor], compiled: Callable[[], Tensor], config: Config, watch: Stopwatch
) -> dict[str, Callable[[], object]]:
    if config.preset == "smoke":  # Compiling takes far longer than the preset may.
        return {"eager": eager}
    return {"eager": eager, "torch.compile": graphed([compiled]) if watch.device.type == "cuda" else compiled}


@torch.no_grad()
def sampler_rows(config: Config, backends: Backends, watch: Stopwatch, scratch: Path) -> list[Record]:
    sizes, device, channels = config.denoiser, backends.device, STATE_SIZE + ACTION_SIZE + 2
    denoiser = Denoiser(channels, sizes.horizon, 16, 0, sizes.width, sizes.depth, sizes.heads).to(device)
    for parameter in denoiser.parameters():
        parameter.normal_(std=0.05)
    sigmas = noise_levels(config.branches.sampling_steps).to(device)
    kernel, precision = backends.sampler(denoiser, sigmas), backends.sampler_precision
    compiled_slope = torch.compile(slope, dynamic=False)
    per_token = sizes.depth * (16 * sizes.width**2 + 4 * sizes.horizon * sizes.width) + 4 * channels * sizes.width
    branch_seconds = (2 * len(sigmas) - 1) * sizes.horizon * per_token / watch.peak_flops(precision)

    def stock(slope: Callable[..., Tensor], modulation: Tensor, noise: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=precision == torch.bfloat16, cache_enabled=False):
            return heun_sample(denoiser, sigmas, modulation, noise, slope)

    rows = []
    for batch in [32] if config.preset == "smoke" else [512, 16_384]:
        modulation = denoiser.condition_modulation(torch.randn(batch, 16, device=device))
        inputs = modulation, torch.randn(batch, 1, sizes.horizon, channels, device=device)
        contenders = _stock(partial(stock, slope, *inputs), partial(stock, compiled_slope, *inputs), config, watch)
        seconds = watch.medians(contenders | {"bgtool": partial(kernel, *inputs)})
        rows.append(row(f"Sampler, batch {batch:,}", "branches/s", batch, seconds, batch * branch_seconds))
    return rows


def filter_rows(config: Config, backends: Backends, watch: Stopwatch, scratch: Path) -> list[Record]:
    count = 2**14 if config.preset == "smoke" else 2**20
    candidates = random_candidates(
        count // CANDIDATES_PER_SEGMENT, CANDIDATES_PER_SEGMENT, config.denoiser.horizon, backends.device
    )
    compiled, kernel = torch.compile(filter_branches, dynamic=False), backends.filter()
    arguments = candidates, 0.995, 0.5
    contenders = _stock(lambda: filter_branches(*arguments)[1], lambda: compiled(*arguments)[1], config, watch)
    seconds = watch.medians(contenders | {"bgtool": lambda: kernel(*arguments)})
    limit = sum(part.nbytes for part in candidates) / watch.peak_bytes()
    return [row(f"TD(n) filter, {count:,} candidates", "candidates/s", count, seconds, limit)]


def dt_rows(config: Config, backends: Backends, watch: Stopwatch, scratch: Path) -> list[Record]:
    sizes, device, count = config.dt.model_copy(update={"batch": 64}), backends.device, 100 * EPISODE_LENGTH
    random = np.random.default_rng(config.seed)
    columns = (random.standard_normal((count, *shape), np.float32) for shape in ([STATE_SIZE], [ACTION_SIZE], []))
    states, actions, rewards = columns
    timeouts, never = np.arange(count) % EPISODE_LENGTH == EPISODE_LENGTH - 1, np.zeros(count, bool)
    data = DtData(
        Dataset(states, actions, rewards, never, timeouts, ~timeouts, ~never, np.zeros(1, int), scratch), device
    )

    def step(backends: Backends) -> Callable[[], Tensor]:
        policy = new_policy(data, sizes, 0.01, EPISODE_LENGTH, config.seed)
        job = dt_job("DT", policy, data, backends.dt_gradients(policy.model), sizes, config.seed, scratch)
        return stepper([job], device) if backends.kernels else job.step

    seconds = watch.medians({"eager": step(Backends(device, kernels=False)), "bgtool": step(backends)})
    # The least arithmetic: causal attention, and in the last block only the state tokens' queries and MLP.
    tokens, width = 3 * sizes.context, sizes.width
    forward = (
        tokens * (sizes.depth - 2 / 3) * (20 * width**2 + 2 * tokens * width) + sizes.depth * tokens * 4 * width**2
    )
    limit = 3 * forward * sizes.batch / watch.peak_flops(torch.bfloat16 if backends.on_gpu else torch.float32)
    return [row("DT training step, batch 64", "steps/s", 1, seconds, limit)]
