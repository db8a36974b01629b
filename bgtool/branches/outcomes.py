"""The rewards and terminals of generated steps: the world models', or the user's own function's."""

from typing import NamedTuple

import torch
from torch import Tensor

from bgtool.data.reward_function import RewardFunction
from bgtool.models.generator import Generator


class Outcomes(NamedTuple):
    rewards: Tensor  # as they are written
    terminals: Tensor
    earned: Tensor  # as the ranking counts them
    ending: Tensor  # the chance that the ranking counts on


def learned(models: Generator, gamma: float, sure: float, features: Tensor) -> Outcomes:
    """Ranking seeks out the steps that a model rates too well, so good news needs both models' word.

    They must give an ending that is worth seeking a logit of `sure`.
    """
    scales = models.scales
    rewards, logits = models.world.outcome(features)
    other_rewards, other_logits = models.witness.outcome(features)
    agreed = (rewards + other_rewards) / 2
    sought = agreed[..., 1] > scales.reward_mean / (1 - gamma)
    logits = torch.where(sought, torch.minimum(logits, other_logits) - sure, (logits + other_logits) / 2)
    ending = logits.sigmoid() * scales.terminates
    terminals = ending > 0.5
    written = scales.snap_rewards(torch.where(terminals, agreed[..., 1], agreed[..., 0]))
    cautious = torch.minimum(rewards, other_rewards).clamp(*scales.reward_range)
    return Outcomes(written, terminals, torch.lerp(cautious[..., 0], cautious[..., 1], ending), ending)


def given(reward: RewardFunction, states: Tensor, actions: Tensor, next_states: Tensor) -> Outcomes:
    """A candidate that is not finite is rejected by its rank, and is no fault of the function's."""
    columns = (part.flatten(0, -2).nan_to_num(0, 0, 0).cpu().numpy() for part in (states, actions, next_states))
    rewards, terminals = (torch.from_numpy(part).to(states.device).view(states.shape[:-1]) for part in reward(*columns))
    return Outcomes(rewards, terminals, rewards, terminals.float())
