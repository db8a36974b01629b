import pytest
import torch
from cpu_kernels.accuracy import assert_as_accurate, in_float64, randomised

from bgtool.backends import cpu
from bgtool.branches.sampler import heun_sample, noise_levels
from bgtool.models.denoiser import Denoiser


def problem(channels, horizon, width, depth, heads, conditions, repeats):
    denoiser = randomised(Denoiser(channels, horizon, 5, 1, width, depth, heads))
    modulation = 0.3 * torch.randn(conditions, denoiser.slots, width)
    return denoiser, modulation, torch.randn(conditions, repeats, horizon, channels)


@pytest.mark.parametrize(
    ("sizes", "steps"),
    [
        ((8, 10, 64, 2, 4, 3, 3), 10),
        ((70, 10, 128, 4, 4, 1, 2), 2),
        ((7, 3, 15, 1, 3, 5, 7), 4),
        ((1, 1, 9, 3, 1, 67, 1), 3),
        ((13, 17, 22, 2, 11, 1, 1), 1),
    ],
)
@torch.no_grad()
def test_matches_float64(sizes, steps):
    denoiser, modulation, noise = problem(*sizes)
    sigmas = noise_levels(steps)
    exact = heun_sample(in_float64(denoiser), sigmas.double(), modulation.double(), noise.double())
    with torch.autocast("cpu", torch.bfloat16, enabled=cpu.fast_precision() == torch.bfloat16):
        theirs = heun_sample(denoiser, sigmas, modulation, noise)
    assert_as_accurate(cpu.sampler(denoiser, sigmas)(modulation, noise), theirs, exact)


def test_a_branch_depends_on_nothing_else(threads):
    denoiser, modulation, noise = problem(5, 5, 32, 2, 2, 7, 9)
    sample = cpu.sampler(denoiser, noise_levels(4))
    noise[1, 2, 0, 0] = torch.nan
    threads(1)
    whole = sample(modulation, noise)
    threads(3)
    assert whole.isnan().flatten(2).any(-1).nonzero().tolist() == [[1, 2]]
    torch.testing.assert_close(sample(modulation, noise), whole, atol=0, rtol=0, equal_nan=True)
    assert torch.equal(sample(modulation[2:5], noise[2:5, 3:4]), whole[2:5, 3:4])


def test_checks_its_arguments():
    denoiser, modulation, noise = problem(5, 4, 8, 1, 2, 3, 2)
    sample = cpu.sampler(denoiser, noise_levels(2))
    assert sample(modulation[:0], noise[:0]).shape == (0, 2, 4, 5)
    for arguments in (modulation[:2], noise), (modulation[:, 1:], noise), (modulation, noise[:, :, 1:]):
        with pytest.raises(ValueError, match="must have shape"):
            sample(*arguments)
    with pytest.raises(ValueError, match="sigmas must"):
        cpu.sampler(denoiser, torch.tensor([1.0, 0.0]))
