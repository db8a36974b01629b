"""Whole training steps, with their optimiser, against stock PyTorch on the same sizes."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from bgtool.backends.dispatch import Backends
from bgtool.benchmarking.kernels import ACTION_SIZE, STATE_SIZE, replayed, row
from bgtool.benchmarking.timing import Stopwatch
from bgtool.benchmarking.walker import walker_like
from bgtool.config import Config
from bgtool.models.denoiser import Denoiser
from bgtool.models.mlp import Mlp
from bgtool.runs.store import Record
from bgtool.training.dt_job import DtData, dt_job, new_policy
from bgtool.training.loop import descend

WAVES, CONDITION_SIZE, DT_BATCH, DT_ROWS, DT_LIMIT = 2, 89, 64, 20_000, 1000
Step = Callable[[], Tensor]


def mlp_step(config: Config, backends: Backends, compiled: bool = False) -> Step:
    """A regression at the value function's sizes."""
    sizes, device = config.value, backends.device
    model = Mlp(WAVES + STATE_SIZE, 2, sizes.width, sizes.depth, WAVES, norm=True).to(device)
    inputs, targets = (torch.randn(sizes.batch, size, device=device) for size in (model.inputs, 2))
    return _soap_step(model, lambda: (model(inputs) - targets).square().mean(), backends, compiled)


def denoiser_step(config: Config, backends: Backends, compiled: bool = False) -> Step:
    sizes, device, channels = config.denoiser, backends.device, STATE_SIZE + ACTION_SIZE + 2
    model = Denoiser(channels, sizes.horizon, CONDITION_SIZE, WAVES, sizes.width, sizes.depth, sizes.heads).to(device)
    scaled, targets = torch.randn(2, sizes.batch, sizes.horizon, channels, device=device)
    conditions = torch.randn(sizes.batch, CONDITION_SIZE, device=device)
    sigmas = torch.randn(sizes.batch, device=device).exp()

    def loss() -> Tensor:
        modulation = model.condition_modulation(conditions) + model.noise_modulation(sigmas)
        return (model(scaled, modulation) - targets).square().mean()

    return _soap_step(model, loss, backends, compiled)


def _soap_step(model: nn.Module, loss: Step, backends: Backends, compiled: bool) -> Step:
    optimizer = backends.soap(backends.for_training(model).parameters(), 1e-3)
    if compiled:
        loss = torch.compile(loss, dynamic=False)
        optimizer.step = torch.compile(optimizer.step, dynamic=False)  # type: ignore[method-assign]
    return lambda: descend(optimizer, loss())


def dt_step(config: Config, backends: Backends, compiled: bool = False) -> Step:
    sizes, data = config.dt.model_copy(update={"batch": DT_BATCH}), DtData(walker_like(DT_ROWS), backends.device)
    policy = new_policy(data, sizes, 0.01, DT_LIMIT, config.seed)
    if not backends.kernels:  # At the precision of bgtool's own step.
        rounds = backends.fast_precision == torch.bfloat16
        autocast = torch.autocast(backends.device.type, torch.bfloat16, enabled=rounds, cache_enabled=False)
        loss = torch.compile(policy.model.loss, dynamic=False) if compiled else policy.model.loss
        policy.model.loss = autocast(loss)  # type: ignore[method-assign]
    return dt_job("DT", policy, data, backends.dt_gradients(policy.model), sizes, config.seed, Path()).step


def _race(build: Callable[..., Step], config: Config, backends: Backends, watch: Stopwatch) -> dict[str, float]:
    stock = Backends(backends.device, kernels=False)
    contenders: dict[str, Callable[[], object]] = {"eager": build(config, stock)}
    if config.preset != "smoke":  # Compiling takes far longer than the preset may.
        contenders["torch.compile"] = replayed(build(config, stock, compiled=True), backends.device)
    return watch.medians(contenders | {"bgtool": replayed(build(config, backends), backends.device)})


def mlp_rows(config: Config, backends: Backends, watch: Stopwatch, scratch: Path) -> list[Record]:
    sizes, seconds = config.value, _race(mlp_step, config, backends, watch)
    # Of the square layers: three products for each row, and SOAP's four rotations and two half Gram matrices.
    flops = 2 * (sizes.depth - 1) * sizes.width**2 * (3 * sizes.batch + 5 * sizes.width)
    limit = flops / watch.peak_flops(torch.float32)
    return [row(f"MLP training step, batch {sizes.batch:,}", "steps/s", 1, seconds, limit)]


def denoiser_rows(config: Config, backends: Backends, watch: Stopwatch, scratch: Path) -> list[Record]:
    seconds = _race(denoiser_step, config, backends, watch)
    return [row(f"Denoiser training step, batch {config.denoiser.batch:,}", "steps/s", 1, seconds)]


def dt_rows(config: Config, backends: Backends, watch: Stopwatch, scratch: Path) -> list[Record]:
    sizes, seconds = config.dt, _race(dt_step, config, backends, watch)
    # The least arithmetic: causal attention, and in the last block only the state tokens' queries and MLP.
    tokens, width = 3 * sizes.context, sizes.width
    forward = (
        tokens * (sizes.depth - 2 / 3) * (20 * width**2 + 2 * tokens * width) + sizes.depth * tokens * 4 * width**2
    )
    limit = 3 * forward * DT_BATCH / watch.peak_flops(backends.fast_precision)
    return [row(f"DT training step, batch {DT_BATCH}", "steps/s", 1, seconds, limit)]
