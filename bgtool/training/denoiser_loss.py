"""Eq. 8, with EDM's weighting of noise levels."""

import torch
from torch import Tensor, nn

from bgtool.config import DenoiserConfig
from bgtool.data.windows import ROWS_AT_ONCE
from bgtool.models.denoiser import Denoiser
from bgtool.models.scales import Scales
from bgtool.training.edm import edm_loss
from bgtool.training.experience import Experience, draw


class DenoiserLoss(nn.Module):
    def __init__(self, model: Denoiser, scales: Scales, experience: Experience, config: DenoiserConfig) -> None:
        super().__init__()
        self.model, self.scales, self.experience, self.config = model, scales, experience, config
        # Past a terminal the window repeats the terminal step, which generation cuts off.
        pool = experience.rows(ahead=config.horizon, held_out=False, or_terminal=True)
        self.pool = torch.cat([some[experience.ahead[some] > 0] for some in pool.split(ROWS_AT_ONCE)])

    def forward(self) -> Tensor:
        config, scales = self.config, self.scales
        rows = draw(self.pool, config.batch)
        segment = self.experience.window(rows, 1 - config.history, 0)
        branch = self.experience.window(rows, 1, config.horizon)
        clean = scales.encode(branch, segment.states[:, -1], scales.change_std)
        chance = torch.rand(2, config.batch, device=rows.device)
        condition = scales.condition(
            segment, self.experience.returns[rows], chance[0] < config.history_rate, chance[1] < config.return_rate
        )
        return edm_loss(self.model, clean, condition)
