"""An actor that copies recorded actions."""

import torch
from torch import Tensor, nn

from bgtool.methods.actor import constants
from bgtool.methods.workshop import Workshop
from bgtool.models.actor import Actor
from bgtool.models.steps import take
from bgtool.training.experience import Experience, draw, evenly
from bgtool.training.loop import Job

NOISE_ROWS = 20_000


class CloningLoss(nn.Module):
    def __init__(self, model: Actor, experience: Experience, pool: Tensor, batch: int) -> None:
        super().__init__()
        self.model, self.steps, self.pool, self.batch = model, experience.steps, pool, batch

    def _squared_errors(self, rows: Tensor) -> Tensor:
        errors = self.model(take(self.steps.states, rows)) - take(self.steps.actions, rows)
        return (errors / self.model.scales.action_std).square().mean(0)

    def forward(self) -> Tensor:
        return self._squared_errors(draw(self.pool, self.batch)).mean()

    @torch.no_grad()
    def noise(self) -> Tensor:
        errors = self._squared_errors(evenly(self.pool, NOISE_ROWS)).sqrt()
        return errors.clamp_min(constants.LEAST_NOISE) * self.model.scales.action_std


def cloning_job(workshop: Workshop, name: str, loss: CloningLoss, multiple: int = 1) -> Job:
    config = workshop.config.actor
    brisk = config.model_copy(update={"learning_rate": constants.CLONING_PACE * config.learning_rate})
    return workshop.job(name, loss, brisk, multiple * config.cloning_steps)
