"""Returns that can be compared: a recording that is cut off has not yet paid, or earned, all that it would."""

import numpy as np

from bgtool.data.dataset import Dataset, Episodes
from bgtool.data.windows import returns_to_go

IMPATIENCE = 0.05  # the discount over a whole episode: of two equal returns, the sooner is the better


def expected_rest(dataset: Dataset, steps: np.ndarray, gamma: float = 1.0) -> np.ndarray:
    """What the recorded behaviour earns in so many more steps, at its mean reward and its rate of terminating."""
    steps, carried = np.maximum(steps, 0), gamma * (1 - dataset.terminals.mean(where=dataset.modelled))
    lived = (1 - carried**steps) / (1 - carried) if carried < 1 else steps
    return dataset.rewards.mean(where=dataset.modelled, dtype=np.float64) * lived


def completed_returns(dataset: Dataset, limit: int) -> np.ndarray:
    """An episode that is cut off has costs still to pay. What it might still earn, the file doesn't show."""
    unpaid = np.minimum(expected_rest(dataset, limit - dataset.episode_lengths), 0)
    return dataset.episode_returns + unpaid * ~dataset.terminals[dataset.episode_ends - 1]


def whole_returns(dataset: Dataset, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The recorded episodes' completed returns, and which of them terminate. A row on the goal is no episode."""
    lengths, finished = dataset.episode_lengths, dataset.terminals[dataset.episode_ends - 1]
    returns = completed_returns(dataset, limit)
    real = dataset.modelled[dataset.episode_ends - lengths] & (lengths > 1)
    return (returns[real], finished[real]) if real.any() else (returns, finished)


def gains(chains: Episodes, dataset: Dataset, limit: int) -> np.ndarray:
    """How much more each chain earns than the recording does from the same row, in as many steps as it had."""
    gamma, rows, chain_ends = 1 - IMPATIENCE / limit, chains.source_row[chains.starts], chains.starts + chains.lengths
    steps = np.where(chains.terminals[chain_ends - 1], limit, chains.lengths)
    episode_ends = dataset.episode_ends
    to_go = returns_to_go(dataset.rewards, episode_ends, gamma)
    ends, beyond = episode_ends[np.searchsorted(episode_ends, rows, "right")], rows + steps
    recorded = to_go[rows] - gamma**steps * to_go[np.minimum(beyond, ends - 1)] * (beyond < ends)
    recorded += gamma ** (ends - rows) * expected_rest(dataset, beyond - ends, gamma) * ~dataset.terminals[ends - 1]
    return returns_to_go(chains.rewards, chain_ends, gamma)[chains.starts] - recorded
