"""Eq. 11, and its n-step form."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bgtool.config import ValueConfig
from bgtool.models.value import ValueFunction
from bgtool.training.backup import Backup, backup
from bgtool.training.experience import Experience, draw

SPREAD_WEIGHT = 0.1
PULL = 0.2  # of each backup's target, towards a table of places


def frozen[Model: nn.Module](model: Model) -> Model:
    return copy.deepcopy(model).requires_grad_(False)


@torch.no_grad()
def follow(target: nn.Module, model: nn.Module, rate: float) -> None:
    torch._foreach_lerp_(list(target.parameters()), list(model.parameters()), rate)


def spread_losses(relative_spreads: Tensor, errors: Tensor) -> Tensor:
    """V's second head learns the size of the first one's errors. Both are in units of V's precision."""
    return (relative_spreads - errors.detach().abs()).square()


def expectile_loss(errors: Tensor, tau: Tensor) -> Tensor:
    return (torch.where(errors > 0, tau, 1 - tau) * errors.square()).mean()


class Source(NamedTuple):
    experience: Experience
    rows: int  # in each batch
    tau: float


class ValueLoss(nn.Module):
    """Errors are divided by the prediction's precision, which weights states but moves no fixed point."""

    def __init__(
        self,
        model: ValueFunction,
        sources: Sequence[Source],
        config: ValueConfig,
        gamma: float,
    ) -> None:
        super().__init__()
        self.model, self.target = model, frozen(model)
        self.pools = [(source, source.experience.rows(ahead=1, or_terminal=True)) for source in sources]
        self.taus = torch.cat(
            [torch.full((count,), tau, device=experience.device) for experience, count, tau in sources]
        )
        self.config, self.gamma = config, gamma

    def forward(self) -> Tensor:
        config, through_q = self.config, self.config.backup_steps == 0
        follow(self.target, self.model, config.target_rate)
        parts = [
            backup(source.experience, draw(pool, source.rows), config.backup_steps or 1, self.gamma)
            for source, pool in self.pools
        ]
        batch = Backup(*map(torch.cat, zip(*parts, strict=True)))
        backed_up = batch.earned + batch.discount * self.target.bootstrap(batch.later_states, PULL)

        value, spread = self.model.value_and_spread(batch.states)
        precision = self.model.precision(value)
        errors = ((self.target.least_q(batch.states, batch.actions) if through_q else backed_up) - value) / precision
        loss = (1 - config.w) * expectile_loss(errors, self.taus)
        if config.w:
            loss = loss + config.w * expectile_loss((batch.returns - value) / precision, self.taus)
        if through_q:
            q_values = self.model.each_q(batch.states, batch.actions)
            loss = loss + ((backed_up[:, None] - q_values) / self.model.precision(q_values)).square().mean()
        return loss + SPREAD_WEIGHT * spread_losses(spread / precision, errors).mean()
