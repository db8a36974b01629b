"""Chains that set off as the best recording did, on its own rows.

Few rows show how to get going, and a poor world model lets an actor set off in a way that really ends in a fall.
"""

from dataclasses import replace

import numpy as np
import torch

from bgtool.data.dataset import Dataset, Episodes
from bgtool.expansion.assembly import spliced
from bgtool.expansion.plan import Plan
from bgtool.expansion.returns import completed_returns
from bgtool.expansion.starts import beginnings
from bgtool.models.scales import Scales
from bgtool.randomness import golden_places
from bgtool.training.experience import Experience

LONGEST = 20  # rows, and at most half of the recording. A DT replays them blindly, and its errors add up.
SHORTEST_SHARE = 1 / 2  # of that
ALIKE = 1.0  # typical steps between two resets from which the same actions work


def with_lead_in(plan: Plan, experience: Experience, scales: Scales, limit: int) -> Plan:
    """Chains that would start at a reset like the best recording's start farther along that recording."""
    dataset, resets = experience.dataset, beginnings(experience)
    episodes = np.searchsorted(dataset.episode_ends, resets.cpu().numpy(), "right")
    chosen = completed_returns(dataset, limit)[episodes].argmax()
    best, end = int(resets[chosen]), int(dataset.episode_ends[episodes[chosen]])
    length = min(LONGEST, (end - best) // 2, int(experience.ahead[best]) // 2)

    states = experience.steps.states
    distances = ((states[resets] - states[best]) / scales.change_std[0]).square().mean(-1).sqrt()
    moved = torch.isin(plan.starts, resets[distances < ALIKE])
    shares = SHORTEST_SHARE + (1 - SHORTEST_SHARE) * golden_places(0, len(moved))
    along = best + torch.from_numpy(length * shares).to(plan.starts)
    return replace(plan, starts=torch.where(moved, along, plan.starts), lead_in=range(best, best + length))


def led_in(chains: Episodes, dataset: Dataset, lead_in: range, limit: int) -> Episodes:
    """Put the `lead_in`'s earlier rows before each chain that starts on it, and cut the episodes to the `limit`."""
    if not (lead_in and len(chains)):
        return chains
    walks = []
    for start, length in zip(chains.starts, chains.lengths, strict=True):
        source = int(chains.source_row[start])
        before = np.arange(lead_in.start, source if source in lead_in else lead_in.start)
        walks.append(np.append(before, len(dataset) + start + np.arange(length))[:limit])
    return spliced(dataset, chains, walks)
