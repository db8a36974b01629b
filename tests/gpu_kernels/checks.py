"""Kernels beside their torch definitions. These run in a worker, since Triton picks its interpreter at import."""

import copy
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import torch

from bgtool.backends import gpu
from bgtool.branches.filter import Candidates, filter_branches
from bgtool.branches.sampler import heun_sample, noise_levels
from bgtool.branches.support import support_excess
from bgtool.models.denoiser import Denoiser
from bgtool.models.mlp import Mlp


def _set_up(environment):
    os.environ.update(environment)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)


def worker(**environment):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up, (environment,))


def random_denoiser(channels, horizon, width, depth, heads, device="cpu"):
    torch.manual_seed(0)
    denoiser = Denoiser(channels, horizon, 5, 2, width, depth, heads)
    for layer in denoiser.condition_encoder.head, denoiser.noise_encoder.head, denoiser.head:
        layer.reset_parameters()
    denoiser.requires_grad_(False)
    for block in denoiser.blocks:
        block.qkv.weight *= 3  # Sharp attention and large biases, so that a mistake in either shows.
        for layer in block.qkv, block.mix, block.up, block.down:
            layer.bias.normal_(0, 0.5)
    return denoiser.to(device)


def sampler_inputs(denoiser, conditions, repeats):
    device = denoiser.position.device
    modulation = 0.5 * torch.randn(conditions, denoiser.slots, denoiser.width, device=device)
    return modulation, torch.randn(conditions, repeats, denoiser.horizon, denoiser.channels, device=device)


def errors(kernel_result, torch_result, exact):
    """The root mean square errors of a kernel and of PyTorch."""
    assert kernel_result.shape == exact.shape and kernel_result.dtype == torch.float32
    return [(result - exact).square().mean().sqrt().item() for result in (kernel_result, torch_result)]


def sampler_errors(device, kind, shape, conditions, repeats, steps, precision=torch.bfloat16):
    denoiser, sigmas = random_denoiser(*shape, device), noise_levels(steps).to(device)
    modulation, noise = sampler_inputs(denoiser, conditions, repeats)
    noise = noise.mT.contiguous().mT
    exact = heun_sample(copy.deepcopy(denoiser).double(), sigmas.double(), modulation.double(), noise.double())
    with torch.autocast(device, precision, precision != torch.float32):
        plain = heun_sample(denoiser, sigmas, modulation, noise)
    assert gpu.covers(denoiser) == (kind == "fused")
    sampler = gpu.fused_sampler(denoiser, sigmas) if kind == "fused" else gpu.step_sampler(denoiser, sigmas, precision)
    assert sampler(modulation[:0], noise[:0]).shape == noise[:0].shape
    given = noise.clone()
    result = sampler(modulation, noise)
    assert torch.equal(noise, given)
    return errors(result, plain, exact)


def mlp_errors(device, shape, leading, rows_at_once=None):
    from bgtool.kernels import mlp

    torch.manual_seed(0)
    module, inputs = Mlp(*shape).to(device), torch.randn(*leading, 2 * shape[0], device=device)[..., ::2]
    assert gpu.covers(module)
    forward = gpu.mlp(module)
    assert forward(inputs[:0]).shape == module(inputs[:0]).shape
    with mock.patch.object(mlp, "ROWS_AT_ONCE", rows_at_once or mlp.ROWS_AT_ONCE):
        return errors(forward(inputs), module(inputs), copy.deepcopy(module).double()(inputs.double()))


def support_errors(device, anchor_count, size, leading):
    torch.manual_seed(0)
    anchors, points = 5 + torch.randn(anchor_count, size, device=device), 5 + torch.randn(*leading, size, device=device)
    radius = support_excess(anchors, 0, points).median().item()
    excess = gpu.support(anchors, radius)
    assert excess(points[:0]).shape == points[:0].shape[:-1]
    assert excess(torch.full((1, size), torch.nan, device=device)).isnan().all()
    assert not gpu.support(anchors, 0)(anchors[-5:]).any()
    exact = support_excess(anchors.double(), radius, points.double())
    return errors(excess(points), support_excess(anchors, radius, points), exact)


def random_candidates(segments, branches, horizon):
    """With ties in rank, ranks that can't be chosen, and NaN after terminals."""
    torch.manual_seed(0)
    terminals = torch.rand(segments, branches, horizon) < 0.5 / horizon
    rewards, q_values = torch.randn(2, *terminals.shape).masked_fill(terminals.cumsum(-1) > terminals, torch.nan)
    rank = torch.tensor([torch.nan, -torch.inf, -1, 0, 2])[torch.randint(5, (segments, branches))]
    return Candidates(*torch.randn(2, segments), rewards, q_values, terminals, rank)


def assert_filtered(result, candidates, gamma, delta):
    doubled = Candidates(*(array if array.dtype == torch.bool else array.double() for array in candidates))
    exact, best = filter_branches(doubled, gamma, delta)
    kernel_error, torch_error = errors(result[0].cpu(), filter_branches(candidates, gamma, delta)[0], exact)
    assert kernel_error <= 2 * torch_error
    clear = ((exact.abs() - delta).abs() > 1e-5).all(-1)  # Rounding may decide the others.
    assert torch.equal(result[1].cpu()[clear], best[clear])


def launch_sampler(shape):
    denoiser = random_denoiser(*shape)
    gpu.fused_sampler(denoiser, noise_levels(10))(*sampler_inputs(denoiser, 4, 2))


def launch_heun_step():
    denoiser = random_denoiser(8, 10, 16, 1, 1)
    gpu.step_sampler(denoiser, noise_levels(2))(*sampler_inputs(denoiser, 4, 2))


def launch_mlp(shape):
    gpu.mlp(Mlp(*shape))(torch.zeros(5, shape[0]))


def launch_support(size):
    gpu.support(torch.zeros(40_000, size), 1.0)(torch.zeros(5, size))
