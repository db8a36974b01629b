"""A dataset's rewards and terminals, as the user's own function has them."""

from dataclasses import replace

import numpy as np

from bgtool import console
from bgtool.data.dataset import Dataset
from bgtool.data.limits import row_blocks
from bgtool.data.reward_function import RewardFunction
from bgtool.data.split import same_rows
from bgtool.data.write import d4rl_columns


def relabelled(dataset: Dataset, reward: RewardFunction) -> Dataset:
    """The rows to write. They must be read again before any other use, since new terminals change their split."""
    observations = dataset.observations
    successors = d4rl_columns(dataset, slice(0, len(dataset)))["next_observations"]
    resets_next = np.zeros(len(dataset), bool)
    resets_next[dataset.resets - 1] = True
    runs_on = dataset.terminals & ~resets_next
    if dataset.next_observations is None:
        successors[runs_on] = observations[np.flatnonzero(runs_on) + 1]

    rewards, terminals = np.empty_like(dataset.rewards), np.empty_like(dataset.terminals)
    for rows in row_blocks(observations.shape):
        rewards[rows], terminals[rows] = reward(observations[rows], dataset.actions[rows], successors[rows])

    unknown = ~dataset.continues & same_rows(observations, successors)
    if count := np.count_nonzero(unknown):
        console.note(f"{count:,} rows have no known successor, so {reward.name} was given their own observation.")
    if lost := np.count_nonzero(unknown & dataset.terminals & ~terminals):
        console.warn(
            f"{lost:,} of those were terminals and are now timeouts. If the function looks for their end in the next "
            "observation, it has missed that end and its reward: store 'next_observations' with each final state."
        )
    # A goal that the state ran through was an end only for the old reward, unless nothing else ends episodes.
    has_other_ends = len(dataset.resets) > 1 or dataset.timeouts[:-1].any()
    ends = dataset.timeouts | (dataset.terminals & ~(runs_on & has_other_ends))
    return replace(
        dataset,
        rewards=rewards,
        terminals=terminals,
        timeouts=ends & ~terminals,
        next_observations=successors,
        provenance=dataset.provenance | {"reward": reward.name},
    )
