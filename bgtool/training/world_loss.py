"""The world model's loss, on recorded rows only."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bgtool.models.steps import take
from bgtool.models.world import WorldModel
from bgtool.training.experience import Experience, draw, evenly
from bgtool.training.outcome_loss import OutcomeLoss

LINEAR_ROWS = 20_000
OUTCOME_SHARE = 0.25  # of the batch, for each kind of row that the outcomes are learned on
SURVEYED_ROWS = 1_000_000
SURPRISING_MISS, SURPRISING_SHARE = 0.1, 0.002  # of a typical step; and of the rows, at least
SURPRISES_IN_BATCH = 0.25
Focus = tuple[Tensor, float]


# A row's weight is its mean miss, which a few columns tell. Wide states get the rounds that this many products buy.
REWEIGHTINGS, JUDGED_COLUMNS, REWEIGHTING_WORK = 11, 64, 10**10


def transitions(model: WorldModel, experience: Experience, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The model's inputs at `rows`, and the scaled change that it should predict."""
    scales, (states, actions, *_) = model.scales, experience.steps
    before = take(states, rows)
    change = (take(states, rows + 1) - before) / scales.change_std[0] * scales.moving
    return scales.features(before, take(actions, rows)), change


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
def surprises(model: WorldModel, experience: Experience) -> Focus:
    """The rows that `model` misses. A witness that dwells on them expects collisions wherever they might happen."""
    surveyed = evenly(experience.rows(ahead=1, held_out=False), SURVEYED_ROWS)
    batches = (transitions(model, experience, rows) for rows in surveyed.split(LINEAR_ROWS))
    misses = torch.cat([(model.scaled_change(features) - change).square().mean(-1) for features, change in batches])
    count = max(int((misses > SURPRISING_MISS**2).sum()), math.ceil(SURPRISING_SHARE * len(misses)))
    return surveyed[misses.topk(count).indices], SURPRISES_IN_BATCH


class WorldLoss(nn.Module):
    """With a `focus`, that share of each batch is drawn from those rows."""

    def __init__(self, model: WorldModel, experience: Experience, batch: int, focus: Focus | None = None) -> None:
        super().__init__()
        self.model, self.experience, self.batch = model, experience, batch
        self.pool = experience.rows(ahead=1, held_out=False)
        fit_linear_part(model, experience, self.pool)
        self.focus, share = focus or (self.pool, 0.0)
        self.focused = int(share * batch)
        self.outcomes = OutcomeLoss(model, experience, int(OUTCOME_SHARE * batch))

    def forward(self) -> Tensor:
        model = self.model
        rows = torch.cat([draw(self.pool, self.batch - self.focused), draw(self.focus, self.focused)])
        features, change = transitions(model, self.experience, rows)
        return F.smooth_l1_loss(model.scaled_change(features), change, beta=0.05) + self.outcomes()
