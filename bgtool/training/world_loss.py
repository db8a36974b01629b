"""The world model's loss, on recorded rows only."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bgtool.models.world import WorldModel
from bgtool.training.experience import Experience, draw, evenly

LINEAR_ROWS = 20_000
EVENT_SHARE = 0.25
EVENT_REACH = 8
SURVEYED_ROWS = 1_000_000
SURPRISING_SHARE = 0.002
SURPRISES_IN_BATCH = 0.25


# A row's weight is its mean miss, which a few columns tell. Wide states get the rounds that this many products buy.
REWEIGHTINGS, JUDGED_COLUMNS, REWEIGHTING_WORK = 11, 64, 10**10


def transitions(model: WorldModel, experience: Experience, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The model's inputs at `rows`, and the scaled change that it should predict."""
    scales, (states, actions, *_) = model.scales, experience.steps
    change = (states[rows + 1] - states[rows]) / scales.change_std[0] * scales.moving
    return scales.features(states[rows], actions[rows]), change


def fit_linear_part(model: WorldModel, experience: Experience, pool: Tensor) -> None:
    """Least absolute deviations by reweighting, so that collisions don't bend the map for free motion."""
    features, change = (part.double().cpu() for part in transitions(model, experience, evenly(pool, LINEAR_ROWS)))
    features = F.pad(features, (0, 1), value=1.0)
    ridge = 1e-6 * torch.eye(features.shape[1], dtype=torch.float64)

    def solve(weights: Tensor, targets: Tensor) -> Tensor:
        weighted = features * (weights / weights.sum())
        return torch.linalg.solve(weighted.T @ features + ridge, weighted.T @ targets)

    judged = change[:, :: math.ceil(change.shape[1] / JUDGED_COLUMNS)]
    weights = torch.ones(len(features), 1, dtype=torch.float64)
    for _ in range(min(REWEIGHTINGS, REWEIGHTING_WORK // (len(features) * len(ridge) ** 2))):
        weights = 1 / (features @ solve(weights, judged) - judged).abs().mean(-1, keepdim=True).clamp_min(1e-4)
    solution = solve(weights, change)
    with torch.no_grad():
        model.linear.copy_(solution[:-1])
        model.dynamics.head.bias.copy_(solution[-1])


@torch.no_grad()
def worst_rows(model: WorldModel, experience: Experience, pool: Tensor) -> Tensor:
    surveyed = evenly(pool, SURVEYED_ROWS)
    batches = (transitions(model, experience, rows) for rows in surveyed.split(LINEAR_ROWS))
    misses = torch.cat([(model.scaled_change(features) - change).norm(dim=-1) for features, change in batches])
    return surveyed[misses.topk(math.ceil(SURPRISING_SHARE * len(misses))).indices]


class WorldLoss(nn.Module):
    """A witness of the model `watched` gets part of each batch from the rows that this model misses most.

    It then expects surprises such as collisions wherever they might happen, and there the two disagree.
    """

    def __init__(
        self, model: WorldModel, experience: Experience, batch: int, watched: WorldModel | None = None
    ) -> None:
        super().__init__()
        self.model, self.experience, self.batch = model, experience, batch
        self.pool = experience.rows(ahead=1, held_out=False)
        self.outcome_pool = experience.rows(held_out=False)
        fit_linear_part(model, experience, self.pool)
        self.surprises = self.pool if watched is None else worst_rows(watched, experience, self.pool)
        self.alarming = int(SURPRISES_IN_BATCH * batch)
        # Terminals and jumps in reward are rare and decide the ranking, so the rows around them are drawn more often.
        rewards, terminals = experience.steps[2:]
        jumps = rewards.diff(prepend=rewards[:1]).abs() > 2 * model.scales.reward_std
        events = (jumps | terminals).nonzero()[:, 0]
        around = events[:, None] + torch.arange(-EVENT_REACH, EVENT_REACH + 1, device=events.device)
        around = torch.cat([around.flatten().clamp(0, len(rewards) - 1), terminals.nonzero()[:, 0].repeat(EVENT_REACH)])
        around = around[experience.modelled[around] & ~experience.held_out[around]]
        self.event_pool = around if len(around) else self.outcome_pool

    def forward(self) -> Tensor:
        model = self.model
        rows = torch.cat([draw(self.pool, self.batch - self.alarming), draw(self.surprises, self.alarming)])
        features, change = transitions(model, self.experience, rows)
        loss = F.smooth_l1_loss(model.scaled_change(features), change, beta=0.05)

        events = int(EVENT_SHARE * self.batch)
        steps = self.experience.steps.at(torch.cat([draw(self.event_pool, events), draw(self.outcome_pool, events)]))
        rewards, logits = model.outcome(model.scales.features(steps.states, steps.actions))
        rewards = torch.where(steps.terminals, rewards[:, 1], rewards[:, 0])
        reward_errors = (rewards - steps.rewards) / model.scales.reward_std
        return (
            loss + reward_errors.square().mean() + F.binary_cross_entropy_with_logits(logits, steps.terminals.float())
        )
