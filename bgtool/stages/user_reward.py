"""A user's reward function must be the one that labelled the dataset, or a file would hold two tasks."""

import numpy as np

from bgtool.data.dataset import Dataset
from bgtool.data.reward_function import RewardFunction
from bgtool.errors import BgtoolError
from bgtool.hashing import digest
from bgtool.randomness import golden_places

SAMPLE_ROWS = 20_000
TOLERANCE = 1e-3  # of the rewards' range
MOST_MISMATCHES = 0.001  # Rounding may tip a row on an edge.


def reward_digest(reward: RewardFunction, dataset: Dataset) -> str:
    """Names the function by what it gives on recorded steps, once that is seen to be what the dataset has."""
    known = np.flatnonzero(dataset.continues)
    rows = known[np.unique((golden_places(0, SAMPLE_ROWS) * len(known)).astype(int))] if len(known) else known
    rewards, terminals = reward(dataset.observations[rows], dataset.actions[rows], dataset.observations[rows + 1])
    wrong = terminals | ~np.isclose(rewards, dataset.rewards[rows], atol=TOLERANCE * np.ptp(dataset.rewards))
    if wrong.sum() > MOST_MISMATCHES * len(rows):
        raise BgtoolError(
            f"{reward.name} gives other rewards or terminals than {dataset.path} has on {wrong.mean():.1%} of its "
            f"steps, the first at row {rows[wrong.argmax()]}. Label the data with it first: `bgtool relabel`."
        )
    return digest(reward.name, rewards.tobytes())
