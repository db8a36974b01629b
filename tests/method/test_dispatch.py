"""The GPU's choice of kernel, with stand-ins for the kernels."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch

from bgtool.backends.dispatch import Backends, choose_device
from bgtool.branches.filter import filter_branches
from bgtool.branches.sampler import heun_sample, noise_levels
from bgtool.errors import BgtoolError
from bgtool.models.denoiser import Denoiser


def as_if_on_gpu(**kernels):
    backends = Backends(torch.device("cpu"))
    backends.on_gpu = backends.gpu_fits_kernels = True
    backends._module = SimpleNamespace(**kernels)
    return backends


def right(denoiser, sigmas):
    return partial(heun_sample, denoiser, sigmas)


def wrong(denoiser, sigmas):
    return lambda modulation, noise: noise * torch.nan


def broken(denoiser, sigmas):
    raise RuntimeError("no driver")


@pytest.mark.parametrize(
    ("covered", "fused", "step", "chosen", "said"),
    [
        (True, right, right, "Triton (whole network)", ""),
        (False, right, right, "Triton (Heun step)", "does not cover"),
        (True, wrong, right, "Triton (Heun step)", "failed its check"),
        (True, wrong, broken, "torch", "no driver"),
    ],
)
def test_a_sampler_is_used_only_if_it_passes_its_check(covered, fused, step, chosen, said, capsys):
    backends = as_if_on_gpu(covers=lambda module: covered, fused_sampler=fused, step_sampler=step)
    backends.sampler(Denoiser(3, 4, 5, 0, 8, 1, 2), noise_levels(3))
    assert backends.report() == {"sampler": chosen}
    assert said in capsys.readouterr().err


def test_a_filter_that_ignores_delta_is_not_used():
    careless = as_if_on_gpu(filter_branches=lambda candidates, gamma, delta: filter_branches(candidates, gamma, 1e9))
    assert careless.filter() is filter_branches
    sound = as_if_on_gpu(filter_branches=partial(filter_branches))
    assert sound.filter() is not filter_branches


@pytest.mark.parametrize("name", ["cuda:99", "tpu", "meta"])
def test_a_missing_device_is_named(name):
    with pytest.raises(BgtoolError, match=name):
        choose_device(name)
