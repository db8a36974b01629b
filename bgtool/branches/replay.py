"""Paths through the world model as candidates: their rewards, terminals and worth."""

import torch
from torch import Tensor

from bgtool.branches.candidates import Branches
from bgtool.models.generator import Generator
from bgtool.models.steps import Steps
from bgtool.models.value import ValueFunction
from bgtool.models.world import WorldModel


def doubt(witness: WorldModel, features: Tensor, states: Tensor, next_states: Tensor) -> Tensor:
    """The root mean square of a world model's residual on each step, in units of a typical step."""
    residual = witness.scaled_change(features) - (next_states - states) / witness.scales.change_std[0]
    return residual.square().mean(-1).sqrt()


def worth(value: ValueFunction, gamma: float, rewards: Tensor, ending: Tensor, last_states: Tensor) -> Tensor:
    """Discounted rewards plus the value at the end, given each step's chance of `ending` the episode."""
    carried = (gamma * (1 - ending)).cumprod(-1)
    earned = rewards[..., 0] + (carried[..., :-1] * rewards[..., 1:]).sum(-1)
    return earned + carried[..., -1] * value.value(last_states)


def complete(models: Generator, gamma: float, path: Tensor, actions: Tensor) -> tuple[Branches, Tensor]:
    """Paths of H + 1 states with their rewards and terminals, and the worth of each."""
    scales, world, witness = models.scales, models.world, models.witness
    states, next_states = path[:, :, :-1], path[:, :, 1:]
    features = scales.features(states, actions)
    (rewards, logits), (other_rewards, other_logits) = world.outcome(features), witness.outcome(features)
    ending = ((logits + other_logits) / 2).sigmoid() * scales.terminates
    terminals = ending > 0.5
    agreed = (rewards + other_rewards) / 2
    written = scales.snap_rewards(torch.where(terminals, agreed[..., 1], agreed[..., 0]))
    steps = Steps(states, actions, written, terminals)
    doubts = doubt(witness, features, states, next_states)

    # The lower of two opinions keeps the ranking off rewards that one model invents.
    cautious = torch.minimum(rewards, other_rewards).clamp(*scales.reward_range)
    earned = torch.lerp(cautious[..., 0], cautious[..., 1], ending)
    return Branches(steps, next_states, doubts), worth(models.value, gamma, earned, ending, next_states[:, :, -1])
