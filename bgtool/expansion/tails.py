"""The estimated remaining return of an episode that stops short. It goes into the reward of its last, timeout row."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from bgtool.data.dataset import Episodes

Value = Callable[[np.ndarray], np.ndarray]


def _with_tails(episodes: Episodes, tails: np.ndarray) -> Episodes:
    rewards = episodes.rewards.copy()
    rewards[episodes.timeouts] += tails
    return replace(episodes, rewards=rewards)


def by_recorded_ratio(episodes: Episodes, value: Value, recorded: np.ndarray, discounted: Tensor) -> Episodes:
    """V, made undiscounted by the ratio of the two kinds of return in the data, and kept within the data's range."""
    typical = float(discounted.abs().mean())
    ratio = float(np.abs(recorded).mean()) / typical if typical else 1.0
    values = value(episodes.next_observations[episodes.timeouts])
    return _with_tails(episodes, np.clip(ratio * values, recorded.min(), recorded.max()))
