"""Eq. 8 for any tokens and any condition."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from bgtool.models.denoiser import Denoiser, preconditioning

LOG_SIGMA_MEAN, LOG_SIGMA_STD = -0.6, 1.4


def edm_loss(model: Denoiser, clean: Tensor, condition: Tensor) -> Tensor:
    sigma = (LOG_SIGMA_MEAN + LOG_SIGMA_STD * torch.randn(len(clean), device=clean.device)).exp()
    c_skip, c_out, c_in = preconditioning(sigma[:, None, None])
    noisy = clean + sigma[:, None, None] * torch.randn_like(clean)
    output = model(c_in * noisy, model.condition_modulation(condition) + model.noise_modulation(sigma))
    return (output - (clean - c_skip * noisy) / c_out).square().mean()


class EdmLoss(nn.Module):
    """`batch` draws clean tokens and their conditions."""

    def __init__(self, model: Denoiser, batch: Callable[[], tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self.model, self.batch = model, batch

    def forward(self) -> Tensor:
        return edm_loss(self.model, *self.batch())
