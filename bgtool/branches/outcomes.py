"""The rewards and terminals of generated steps: the world models', or the user's own function's."""

from typing import NamedTuple

import torch
from torch import Tensor

from bgtool.data.reward_function import RewardFunction
from bgtool.models.generator import Generator
from bgtool.models.scales import Scales

NEVER, SURE = -30.0, 2.0  # logits of an ending
RIM, RIM_COST = 6.0, 4.0  # in logits, and in steps of delay


class Outcomes(NamedTuple):
    rewards: Tensor  # as they are written
    terminals: Tensor
    earned: Tensor  # as the ranking counts them
    ending: Tensor  # the chance that the ranking counts on


def _prize(scales: Scales, gamma: float, rewards: Tensor) -> Tensor:
    """How much better it is to end than to go on at the usual reward."""
    return rewards[..., 1] - scales.reward_mean / (1 - gamma)


def where_recorded(
    scales: Scales, gamma: float, features: Tensor, rewards: Tensor, logits: Tensor
) -> tuple[Tensor, Tensor]:
    """A network may see a second goal where no row lies. Outside the range of recorded good news, there is none."""
    states = features[..., scales.waves : scales.feature_size]
    outside = ((states < scales.paying_range[0]) | (states > scales.paying_range[1])).any(-1)
    logits = logits.masked_fill(outside & (_prize(scales, gamma, rewards) > 0), NEVER)
    going_on = torch.where(outside, rewards[..., 0].clamp_max(scales.reward_mean), rewards[..., 0])
    return torch.stack([going_on, rewards[..., 1]], -1), logits


def learned(models: Generator, gamma: float, features: Tensor) -> Outcomes:
    """Ranking seeks out the steps that a model rates too well, so good news needs both models' word.

    They must give an ending that is worth seeking a logit of `SURE`.
    """
    scales = models.scales
    rewards, logits = where_recorded(scales, gamma, features, *models.world.outcome(features))
    other_rewards, other_logits = where_recorded(scales, gamma, features, *models.witness.outcome(features))
    agreed = (rewards + other_rewards) / 2
    prize = _prize(scales, gamma, agreed)
    logits = torch.where(prize > 0, torch.minimum(logits, other_logits) - SURE, (logits + other_logits) / 2)
    ending = logits.sigmoid() * scales.terminates
    terminals = ending > 0.5
    written = scales.snap_rewards(torch.where(terminals, agreed[..., 1], agreed[..., 0]))
    cautious = torch.minimum(rewards, other_rewards).clamp(*scales.reward_range)
    # Steps on the rim of a goal get the wrong flag either way, so a branch that steps clean over it ranks higher.
    delay = (1 - gamma) * prize.relu() * scales.terminates
    earned = torch.lerp(cautious[..., 0], cautious[..., 1], ending) - RIM_COST * delay * (1 - logits.abs() / RIM).relu()
    return Outcomes(written, terminals, earned, ending)


def given(reward: RewardFunction, states: Tensor, actions: Tensor, next_states: Tensor) -> Outcomes:
    """A candidate that is not finite is rejected by its rank, and is no fault of the function's."""
    columns = (part.flatten(0, -2).nan_to_num(0, 0, 0).cpu().numpy() for part in (states, actions, next_states))
    rewards, terminals = (torch.from_numpy(part).to(states.device).view(states.shape[:-1]) for part in reward(*columns))
    return Outcomes(rewards, terminals, rewards, terminals.float())
