"""Propose a bridge: choose a recorded state to land on, sample actions that lead there, and correct them."""

import torch
from torch import Tensor

from bgtool.backends.dispatch import Backends
from bgtool.methods.steered import constants
from bgtool.models.scales import Scales
from bgtool.models.value import ValueFunction
from bgtool.models.world import WorldModel
from bgtool.randomness import uniform
from bgtool.training.experience import Experience, evenly


def offsets(scales: Scales, states: Tensor, landings: Tensor, steps: int) -> Tensor:
    """A bridge's aim."""
    return (landings - states) / scales.change_std[steps - 1]


class Landings:
    """A recording that passes near a state shows a place that can be reached from it, so many steps on."""

    def __init__(self, experience: Experience, value: ValueFunction, steps: int, backends: Backends) -> None:
        self.states, self.scales, self.value, self.steps = experience.steps.states, value.scales, value, steps
        self.rows = evenly(experience.rows(ahead=steps), constants.LANDINGS)
        self.search = backends.neighbours(self.scales.in_reaches(self.states[self.rows]))

    def __call__(self, states: Tensor, keys: Tensor) -> Tensor:
        """The better by V of two near recordings' states. The nearest row, which is the state's own, is left out."""
        near = self.rows[self.search(self.scales.in_reaches(states), min(constants.NEIGHBOURS, len(self.rows))).indices]
        own = (near - near[:, :1]).abs() <= self.steps
        drawn = (uniform(keys, near.shape[1]) - own.double()).argsort(-1, descending=True)[:, :2]
        landings = self.states[near.gather(1, drawn) + self.steps]
        return landings[torch.arange(len(keys), device=keys.device), self.value.value(landings).argmax(-1)]


def corrected(world: WorldModel, states: Tensor, actions: Tensor, landings: Tensor) -> Tensor:
    """Actions (G, T, A) near these that lead closer to `landings`, by damped Gauss-Newton steps in the world model."""
    scales, size = world.scales, actions[0].numel()
    nudges = torch.eye(size + 1, size, device=states.device).view(-1, *actions.shape[1:]) * scales.action_std
    damping = constants.DAMPING * torch.eye(scales.state_size, device=states.device)
    for _ in range(constants.AIMS):
        ends = world.replay(states[:, None].expand(-1, size + 1, -1), actions[:, None] + constants.NUDGE * nudges)
        misses = (ends[:, :, -1] - landings[:, None]) / scales.change_std[0]
        slopes, miss = (misses[:, :-1] - misses[:, -1:]) / constants.NUDGE, misses[:, -1, :, None]
        # An action on its bound can't go further that way.
        pull = -(slopes @ miss).view_as(actions)
        held = torch.where(pull > 0, actions >= scales.action_high, actions <= scales.action_low)
        slopes = slopes * ~held.view(-1, size, 1)
        # Far from the landing the slopes say less, so the damping grows with the miss.
        system = slopes.mT @ slopes + damping * (1 + miss.square().sum(1, keepdim=True))
        change = slopes @ torch.linalg.solve_ex(system, miss).result
        actions = scales.clip_actions(actions - change.view_as(actions) * scales.action_std)
    return actions
