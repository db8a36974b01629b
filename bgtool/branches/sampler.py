"""The EDM Heun sampler (Karras et al. 2022, Algorithm 1), as the kernels must reproduce it."""

from collections.abc import Callable

import torch
from torch import Tensor

from bgtool.models.denoiser import Denoiser, preconditioning

LOWEST_NOISE = 0.01
LOWEST_FOR_ACTIONS = 0.2  # Where only actions are used, a few steps do more for them at the higher levels.


def noise_levels(steps: int, highest: float = 20.0, lowest: float = LOWEST_NOISE, rho: float = 7.0) -> Tensor:
    """The `steps` positive levels of EDM's Eq. 5. The last step goes from the lowest to zero."""
    return (torch.linspace(highest ** (1 / rho), lowest ** (1 / rho), steps, dtype=torch.float64) ** rho).float()


def slope(denoiser: Denoiser, sample: Tensor, sigma: Tensor, modulation: Tensor, level_modulation: Tensor) -> Tensor:
    """d sample / d sigma along the probability-flow ODE."""
    c_skip, c_out, c_in = preconditioning(sigma)
    denoised = c_skip * sample + c_out * denoiser(c_in * sample, modulation + level_modulation)
    return (sample - denoised) / sigma


def heun_sample(
    denoiser: Denoiser, sigmas: Tensor, modulation: Tensor, noise: Tensor, slope: Callable[..., Tensor] = slope
) -> Tensor:
    """Turn unit `noise` (C, R, horizon, channels) into R branches for each of C conditions.

    `modulation` is the denoiser's `condition_modulation`, (C, slots, width).
    """
    modulation = modulation.repeat_interleave(noise.shape[1], 0)
    level_modulation = denoiser.noise_modulation(sigmas)

    def slope_at(sample: Tensor, level: int) -> Tensor:
        return slope(denoiser, sample, sigmas[level], modulation, level_modulation[level])

    sample = noise.flatten(0, 1) * sigmas[0]
    for level in range(len(sigmas) - 1):
        step = sigmas[level + 1] - sigmas[level]
        first = slope_at(sample, level)
        sample = sample + step * (first + slope_at(sample + step * first, level + 1)) / 2
    return (sample - sigmas[-1] * slope_at(sample, len(sigmas) - 1)).view_as(noise)
