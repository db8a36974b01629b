"""Branches from the denoiser."""

import torch
from torch import Tensor

from bgtool.branches.operations import Operations
from bgtool.branches.sampler import LOWEST_NOISE, noise_levels
from bgtool.config import BranchConfig
from bgtool.models.generator import Generator
from bgtool.models.steps import Steps


class Denoising:
    """Eq. 7, with Q(s_t, a_t) in place of the real return where the method is guided."""

    def __init__(
        self, models: Generator, config: BranchConfig, operations: Operations, lowest_noise: float = LOWEST_NOISE
    ) -> None:
        self.scales, self.denoiser, self.config = models.scales, operations.for_inference(models.denoiser), config
        sigmas = noise_levels(config.sampling_steps, lowest=lowest_noise).to(models.denoiser.position.device)
        self.sample = operations.sampler(models.denoiser, sigmas)

    def __call__(self, segment: Steps, segment_q: Tensor, noise: Tensor) -> Steps:
        """`noise` is (G, N × H × channels)."""
        noise = noise.reshape(len(noise), -1, self.scales.horizon, self.scales.channels)
        tokens = torch.zeros_like(noise)
        if self.config.diffusion:
            shown = torch.full_like(segment_q, self.config.guided, dtype=torch.bool)
            condition = self.scales.condition(segment, segment_q, shown, shown)
            tokens = self.sample(self.denoiser.condition_modulation(condition), noise)
        return self.scales.decode(tokens, segment.states[:, -1:])


def source_name(config: BranchConfig) -> str:
    return "denoiser" if config.diffusion else "mean action"
