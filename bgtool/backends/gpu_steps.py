"""The sampler for any denoiser: the torch network and the fused Heun step in turn, in a CUDA graph."""

from functools import partial

import torch
from torch import Tensor

from bgtool.backends.gpu_graph import LARGEST_BUCKET, Graphed
from bgtool.kernels.heun import C_IN, Stages, heun_step, plan_stages
from bgtool.models.denoiser import Denoiser


def _integrate(denoiser: Denoiser, stages: Stages, precision: torch.dtype, modulation: Tensor, noise: Tensor) -> Tensor:
    sample = (noise.float() * stages.first_sigma).contiguous()
    point, scaled = sample.clone(), sample * stages.coefficients[0, C_IN.value]
    # Autocast's cached weights would be freed while a graph still reads them.
    with torch.autocast(noise.device.type, precision, precision != torch.float32, cache_enabled=False):
        for stage_modulation, coefficients in zip(stages.modulation, stages.coefficients, strict=True):
            heun_step(denoiser(scaled, modulation + stage_modulation), sample, point, scaled, coefficients)
    return sample


class StepSampler:
    def __init__(self, denoiser: Denoiser, sigmas: Tensor, precision: torch.dtype) -> None:
        # Not a method: a reference cycle would leave the graphs for the garbage collector to free at any moment.
        integrate = partial(_integrate, denoiser, plan_stages(denoiser, sigmas), precision)
        device = denoiser.position.device
        row_shapes: list[tuple[int, ...]] = [(denoiser.slots, denoiser.width), (denoiser.horizon, denoiser.channels)]
        self.run = Graphed(integrate, row_shapes, device) if device.type == "cuda" else integrate

    @torch.no_grad()
    def __call__(self, modulation: Tensor, noise: Tensor) -> Tensor:
        branches = noise.flatten(0, 1)
        conditions = torch.arange(len(branches), device=noise.device) // noise.shape[1]
        result = torch.empty(branches.shape, device=noise.device)
        for start in range(0, len(branches), LARGEST_BUCKET):
            part = slice(start, start + LARGEST_BUCKET)
            result[part] = self.run(modulation[conditions[part]], branches[part])
        return result.view(noise.shape)
