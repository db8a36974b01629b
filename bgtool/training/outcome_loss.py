"""The loss of a world model's rewards and terminals."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bgtool.models.world import WorldModel
from bgtool.training.experience import Experience, draw

EVENT_REACH = 8
REWARD_PRECISION = 0.01  # in deviations. Larger errors count by their size, so rare rewards don't blur usual ones.


class OutcomeLoss(nn.Module):
    """A batch is any rows, rows around events, and the rows that the last batch got most wrong.

    Terminals and jumps in reward are too rare to be learned from a fair sample. Drawing them more often widens
    them, and the misjudged rows then push each edge back to where the recordings have it, from either side.
    """

    misjudged: Tensor

    def __init__(self, model: WorldModel, experience: Experience, count: int) -> None:
        super().__init__()
        self.outcome, self.scales, self.steps, self.count = model.outcome, model.scales, experience.steps, max(count, 1)
        self.pool = experience.rows(held_out=False)
        rewards, terminals = experience.steps[2:]
        jumps = rewards.diff(prepend=rewards[:1]).abs() > 2 * model.scales.reward_std
        events = (jumps | terminals).nonzero()[:, 0]
        around = events[:, None] + torch.arange(-EVENT_REACH, EVENT_REACH + 1, device=events.device)
        around = torch.cat([around.flatten().clamp(0, len(rewards) - 1), terminals.nonzero()[:, 0].repeat(EVENT_REACH)])
        # A terminal's repeats are no steps, but they show how far the terminal states reach.
        around = around[(experience.modelled[around] | terminals[around]) & ~experience.held_out[around]]
        self.events = around if len(around) else self.pool
        self.register_buffer("misjudged", self.pool[:1].long().repeat(self.count))

    def forward(self) -> Tensor:
        rows = torch.cat([draw(self.pool, self.count), draw(self.events, self.count), self.misjudged])
        steps = self.steps.take(rows)
        rewards, logits = self.outcome(self.scales.features(steps.states, steps.actions))
        errors = (torch.where(steps.terminals, rewards[:, 1], rewards[:, 0]) - steps.rewards) / self.scales.reward_std
        losses = F.smooth_l1_loss(errors, torch.zeros_like(errors), beta=REWARD_PRECISION, reduction="none")
        losses = losses + F.binary_cross_entropy_with_logits(logits, steps.terminals.float(), reduction="none")
        # By chance, so that a row which no model can get right doesn't stay for ever.
        self.misjudged.copy_(rows[(losses.detach() * torch.rand_like(losses) ** 4).topk(self.count).indices])
        return losses.mean()
