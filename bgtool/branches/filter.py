"""The TD(n) branch filter (Eq. 12) with best-of-N selection, as the kernels must reproduce it."""

from typing import NamedTuple

import torch
from torch import Tensor

from bgtool.models.steps import until_terminal


class Candidates(NamedTuple):
    """N branches of H steps for each of G segments. Step t is the segment's last."""

    segment_q: Tensor  # (G,): Q(s_t, a_t)
    segment_reward: Tensor  # (G,): r_t
    rewards: Tensor  # (G, N, H): r_{t+1} to r_{t+H}
    q_values: Tensor  # (G, N, H): Q at the same steps
    terminals: Tensor  # (G, N, H) bool; nothing after a branch's first terminal counts
    rank: Tensor  # (G, N): higher is better; -inf or NaN is never chosen


def filter_branches(candidates: Candidates, gamma: float, delta: float) -> tuple[Tensor, Tensor]:
    """Eq. 12's signed error (G, N), and each segment's best branch with |error| < delta (G,), or -1.

    The error is Q(s_t, a_t) minus the mean TD(n) target. Ties in rank go to the first branch.
    """
    segment_q, segment_reward, rewards, q_values, terminals, rank = candidates
    discounts = gamma ** torch.arange(1, rewards.shape[-1] + 1, dtype=rewards.dtype, device=rewards.device)
    alive = until_terminal(terminals)
    earned = torch.where(alive, discounts * rewards, 0)
    targets = earned.cumsum(-1) - earned + torch.where(alive, discounts * q_values, 0)
    errors = (segment_q - segment_reward)[:, None] - targets.mean(-1)
    eligible = (errors.abs() < delta) & (rank > -torch.inf)
    best = torch.where(eligible, rank, -torch.inf).argmax(-1)
    return errors, torch.where(eligible.any(-1), best, -1)
