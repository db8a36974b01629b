"""Eq. 11, and its n-step form."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bgtool.branches.operations import Model
from bgtool.config import ValueConfig
from bgtool.models.value import ValueFunction
from bgtool.training.experience import Experience, draw

SPREAD_WEIGHT = 0.1


def frozen(model: Model) -> Model:
    return copy.deepcopy(model).requires_grad_(False)


@torch.no_grad()
def follow(target: nn.Module, model: nn.Module, rate: float) -> None:
    torch._foreach_lerp_(list(target.parameters()), list(model.parameters()), rate)


def spread_losses(relative_spreads: Tensor, errors: Tensor) -> Tensor:
    """V's second head learns the size of the first one's errors. Both are in units of V's precision."""
    return (relative_spreads - errors.detach().abs()).square()


class Backup(NamedTuple):
    states: Tensor
    actions: Tensor
    returns: Tensor  # R of Eq. 10
    earned: Tensor  # the discounted rewards on the way
    discount: Tensor  # on the value of `later_states`; 0 after a terminal
    later_states: Tensor


def backup(experience: Experience, rows: Tensor, steps: int, gamma: float) -> Backup:
    """Up to `steps` steps from each row, fewer where its unbroken run ends."""
    taken = experience.ahead[rows].clamp_max(steps).long()
    later = rows + taken
    ended = (taken < steps) & experience.steps.terminals[later]
    offsets = torch.arange(steps, device=rows.device)
    rewards = experience.steps.rewards[torch.minimum(rows[:, None] + offsets, later[:, None])]
    earned = (rewards * gamma**offsets * (offsets < (taken + ended)[:, None])).sum(-1)
    states, actions = experience.steps[:2]
    return Backup(states[rows], actions[rows], experience.returns[rows], earned, gamma**taken * ~ended, states[later])


def expectile_loss(errors: Tensor, tau: Tensor) -> Tensor:
    return (torch.where(errors > 0, tau, 1 - tau) * errors.square()).mean()


class Source(NamedTuple):
    experience: Experience
    rows: int  # in each batch
    tau: float


class ValueLoss(nn.Module):
    """Errors are divided by the prediction's precision, which weights states but moves no fixed point."""

    def __init__(self, model: ValueFunction, sources: Sequence[Source], config: ValueConfig, gamma: float) -> None:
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
        backed_up = batch.earned + batch.discount * self.target.value(batch.later_states)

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
