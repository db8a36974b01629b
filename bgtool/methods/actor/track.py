"""The states of the best episodes, as a track for the actor to keep to."""

import torch
from torch import Tensor

from bgtool.methods.actor import constants
from bgtool.methods.actor.cloning import best_episode_rows
from bgtool.methods.workshop import Workshop
from bgtool.models.steps import take

LEAST_GAP = 1e-3  # in deviations of the states


class Track:
    """A clone copies their actions, and drifts. This pulls it back to where the world model has seen the way on."""

    def __init__(self, workshop: Workshop) -> None:
        experience, horizon = workshop.experience, workshop.scales.horizon
        self.rows, self.firsts = best_episode_rows(experience)
        states = take(experience.steps.states, self.rows)
        spread = states.std(0, correction=0).maximum(LEAST_GAP * workshop.scales.state_std)
        self.unit = spread / workshop.scales.moving  # No action mends a column that never moves, such as a goal.
        self.points = states / self.unit
        self.search = workshop.backends.neighbours(self.points)
        # The usual gap between two passes: a row's own neighbours in time don't count.
        found = self.search(self.points, min(2 * horizon, len(self.rows)))
        own = (self.rows[found.indices] - self.rows[:, None]).abs() < horizon
        gaps = torch.where(own, found.distances[:, -1:], found.distances).amin(-1)
        self.gap = gaps.median().clamp_min(LEAST_GAP)

    def restarts(self) -> Tensor:
        """Rows with repeats. Setting off is the hardest part, and the rarest."""
        return torch.cat([self.rows, self.firsts.repeat(constants.TRACK_FIRSTS)])

    def distance(self, states: Tensor) -> Tensor:
        """From each of `states` (..., S) to the track, in usual gaps, with gradients."""
        points = states / self.unit
        nearest = take(self.points, self.search(points.detach(), 1).indices[..., 0])
        return (points - nearest).norm(dim=-1) / self.gap
