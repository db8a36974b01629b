"""Paths through the world model as candidates: their rewards, terminals and worth."""

from collections.abc import Callable

from torch import Tensor

from bgtool.branches import outcomes
from bgtool.branches.candidates import Branches
from bgtool.data.reward_function import RewardFunction
from bgtool.models.generator import Generator
from bgtool.models.steps import Steps
from bgtool.models.value import ValueFunction
from bgtool.models.world import WorldModel


def doubt(witness: WorldModel, features: Tensor, states: Tensor, next_states: Tensor) -> Tensor:
    """The root mean square of a world model's residual on each step, in units of a typical step."""
    residual = witness.scaled_change(features) - (next_states - states) / witness.scales.change_std[0]
    return residual.square().mean(-1).sqrt()


def witnessed(models: Generator) -> Callable[[Steps, Tensor], Tensor]:
    def doubts(steps: Steps, next_states: Tensor) -> Tensor:
        return doubt(models.witness, models.scales.features(steps.states, steps.actions), steps.states, next_states)

    return doubts


def worth(value: ValueFunction, gamma: float, rewards: Tensor, ending: Tensor, last_states: Tensor) -> Tensor:
    """Discounted rewards plus the value at the end, given each step's chance of `ending` the episode."""
    carried = (gamma * (1 - ending)).cumprod(-1)
    earned = rewards[..., 0] + (carried[..., :-1] * rewards[..., 1:]).sum(-1)
    return earned + carried[..., -1] * value.value(last_states)


def complete(
    models: Generator, gamma: float, reward: RewardFunction | None, path: Tensor, actions: Tensor
) -> tuple[Branches, Tensor]:
    """Paths of H + 1 states with their rewards and terminals, and the worth of each."""
    states, next_states = path[:, :, :-1], path[:, :, 1:]
    found = (
        outcomes.given(reward, states, actions, next_states)
        if reward
        else outcomes.learned(models, gamma, models.scales.features(states, actions))
    )
    branches = Branches(Steps(states, actions, found.rewards, found.terminals), next_states, witnessed(models))
    return branches, worth(models.value, gamma, found.earned, found.ending, next_states[:, :, -1])
