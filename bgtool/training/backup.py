"""Recorded stretches of steps, as a value is backed up over them."""

from typing import NamedTuple

import torch
from torch import Tensor

from bgtool.models.steps import take
from bgtool.training.experience import Experience


class Backup(NamedTuple):
    states: Tensor
    actions: Tensor
    returns: Tensor  # R of Eq. 10
    earned: Tensor  # the discounted rewards on the way
    discount: Tensor  # on the value of `later_states`; 0 after a terminal
    later_states: Tensor


def backup(experience: Experience, rows: Tensor, steps: int, gamma: float) -> Backup:
    """Up to `steps` steps from each row, fewer where its unbroken run ends."""
    taken = take(experience.ahead, rows).clamp_max(steps).long()
    later = rows + taken
    ended = (taken < steps) & take(experience.steps.terminals, later)
    offsets = torch.arange(steps, device=rows.device)
    rewards = take(experience.steps.rewards, torch.minimum(rows[:, None] + offsets, later[:, None]))
    earned = (rewards * gamma**offsets * (offsets < (taken + ended)[:, None])).sum(-1)
    states, actions = experience.steps[:2]
    return Backup(
        take(states, rows),
        take(actions, rows),
        take(experience.returns, rows),
        earned,
        gamma**taken * ~ended,
        take(states, later),
    )
