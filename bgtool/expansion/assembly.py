"""Chains as episodes that a stock loader reads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bgtool.branches.chain import Chains
from bgtool.data.dataset import Dataset, Episodes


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


def spliced(dataset: Dataset, generated: Episodes, walks: Sequence[np.ndarray]) -> Episodes:
    """An episode for each walk, which lists rows of the `dataset` and, numbered on from those, `generated` ones."""
    walk = np.concatenate([np.zeros(0, np.int64), *walks])
    is_generated, ends = walk >= len(dataset), np.cumsum([len(each) for each in walks], dtype=np.int64)
    rows = walk[~is_generated]
    successors = dataset.observations[rows + dataset.continues[rows]]
    if dataset.next_observations is not None:
        successors = dataset.next_observations[rows]
    columns = dataset.observations[rows], successors, dataset.actions[rows], dataset.rewards[rows]
    unflagged = np.zeros(len(rows), bool)
    copied = Episodes(*columns, dataset.terminals[rows], unflagged, unflagged, rows, unflagged.astype(np.float32))
    places = np.where(is_generated, walk - len(dataset) + len(rows), np.cumsum(~is_generated) - 1)
    episodes = Episodes.joined([copied, generated]).rows(places)
    episodes.timeouts[:] = False
    episodes.timeouts[ends - 1] = ~episodes.terminals[ends - 1]
    return episodes
