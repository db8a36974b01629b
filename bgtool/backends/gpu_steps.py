"""The sampler for any denoiser: the torch network and the fused Heun step in turn, in a CUDA graph."""

import torch
from torch import Tensor

from bgtool.backends.gpu_graph import LARGEST_BUCKET, Graphed
from bgtool.kernels.heun import C_IN, heun_step, plan_stages
from bgtool.models.denoiser import Denoiser


class StepSampler:
    def __init__(self, denoiser: Denoiser, sigmas: Tensor, precision: torch.dtype) -> None:
        self.denoiser, self.precision = denoiser, precision
        self.stages = plan_stages(denoiser, sigmas)
        device = denoiser.position.device
        row_shapes: list[tuple[int, ...]] = [(denoiser.slots, denoiser.width), (denoiser.horizon, denoiser.channels)]
        self.run = Graphed(self._loop, row_shapes, device) if device.type == "cuda" else self._loop

    def _loop(self, modulation: Tensor, noise: Tensor) -> Tensor:
        stages = self.stages
        sample = (noise.float() * stages.first_sigma).contiguous()
        point, scaled = sample.clone(), sample * stages.coefficients[0, C_IN.value]
        # Autocast's cached weights would be freed while a graph still reads them.
        with torch.autocast(noise.device.type, self.precision, self.precision != torch.float32, cache_enabled=False):
            for stage_modulation, coefficients in zip(stages.modulation, stages.coefficients, strict=True):
                heun_step(self.denoiser(scaled, modulation + stage_modulation), sample, point, scaled, coefficients)
        return sample

    @torch.no_grad()
    def __call__(self, modulation: Tensor, noise: Tensor) -> Tensor:
        branches = noise.flatten(0, 1)
        conditions = torch.arange(len(branches), device=noise.device) // noise.shape[1]
        result = torch.empty(branches.shape, device=noise.device)
        for start in range(0, len(branches), LARGEST_BUCKET):
            part = slice(start, start + LARGEST_BUCKET)
            result[part] = self.run(modulation[conditions[part]], branches[part])
        return result.view(noise.shape)
