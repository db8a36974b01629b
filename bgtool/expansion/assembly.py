"""Chains as episodes that a stock loader reads."""

import torch
from torch import Tensor

from bgtool.branches.chain import Chains
from bgtool.data.dataset import Episodes


def assemble(chains: Chains, history: int, prefix: int, source_rows: Tensor) -> Episodes:
    """Join the last `prefix` recorded steps of each finished chain to its generated ones."""
    offsets = torch.arange(chains.errors.shape[1], device=source_rows.device) - history
    lengths = chains.lengths[:, None]
    written = (offsets >= -prefix) & (offsets < lengths) & (lengths > 0)
    timeouts = (offsets == lengths - 1) & ~chains.steps.terminals
    columns = {
        "observations": chains.steps.states,
        "next_observations": chains.next_states,
        "actions": chains.steps.actions,
        "rewards": chains.steps.rewards,
        "terminals": chains.steps.terminals,
        "timeouts": timeouts,
        "synthetic": (offsets >= 0).expand_as(written),
        "source_row": source_rows[:, None] + (offsets + 1).clamp_max(0),
        "filter_error": chains.errors,
    }
    return Episodes(**{name: column[written].cpu().numpy() for name, column in columns.items()})
