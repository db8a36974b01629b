"""The targets and return scales that a DT on plain data is tried with. They depend on the data alone."""

import numpy as np

from bgtool.data.dataset import Dataset
from bgtool.envs.reward_units import RewardUnits

GAIN_MULTIPLES = np.array([0.5, 1, 2, 4])  # of the best recorded return
CLOSEST = 0.04  # Targets nearer to each other than this share of their span are one.


def plain_scales(dataset: Dataset) -> list[float]:
    """The scale that brings returns into [-1, 1], then the rewards as they are, unless returns are too large for it."""
    largest = np.abs(dataset.episode_returns).max()
    usual = float(f"{1 / largest:.2g}") if largest else 1.0
    return list(dict.fromkeys([usual, min(1.0, 100 * usual)]))


def plain_targets(dataset: Dataset, limit: int, units: RewardUnits) -> list[float]:
    """Returns from below the recorded best to well above it, none of which is out of an episode's reach."""
    returns, lengths = dataset.episode_returns, dataset.episode_lengths
    if units.shift and not dataset.terminals.any():
        # Recordings may be shorter than a scored episode, which gets the shift at each of its steps.
        targets = np.append(_spread(returns - units.shift * lengths, lengths) + units.shift * limit, returns.max())
    else:
        targets = _spread(returns, lengths)
    lowest, highest = float(dataset.rewards.min()), float(dataset.rewards.max())
    targets = np.unique(targets.clip(min(lowest, lowest * limit), max(highest, highest * limit)))
    kept = [targets[-1]]
    for target in targets[::-1]:
        if kept[-1] - target > CLOSEST * np.ptp(targets):
            kept.append(target)
    return [float(f"{target:.4g}") for target in kept[::-1]]


def _spread(returns: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    if (best := returns.max()) > 0:
        return best * GAIN_MULTIPLES
    # With costs, the best episode is often one that began at its goal, and a cut-off one cost less than a whole one.
    usual, good = np.quantile(returns, (0.5, 0.75), weights=lengths, method="inverted_cdf")
    return np.array([2 * usual, usual, usual / 2, good, best, best / 2, best / 4])
